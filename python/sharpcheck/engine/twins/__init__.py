"""Repeats each call on twin objects in PyTorch. It translates spelling, and never imitates TorchSharp's behaviour."""
