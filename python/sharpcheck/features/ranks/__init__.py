"""Runs a program in several processes on torch.distributed, and checks that they train as one.

See docs/how-to/train-in-several-processes.md and docs/reference/ranks.md.
"""
