"""Compares a port with its Python original. Importing this package does not import torch.

`launching` starts a worker for each program, `in_port` and `in_original`. Both record their steps with `recording`.
After each step, the port sends its record to the original, which takes the same step with the port's `weights` and
`randomness`, and replies with its own. A prediction is one step with no update.
`comparing` then looks for the first difference. See docs/reference/ports.md.
"""
