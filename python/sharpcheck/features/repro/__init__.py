"""Turns a finding into a minimal C# program, its PyTorch twin, and the text of an issue.

The run is recorded as a script of steps (`recording`), which is sliced and shrunk (`shrinking`), printed in both
languages (`printing`), and run (`verification`). Only `recording`, which works inside the worker, imports torch.
"""
