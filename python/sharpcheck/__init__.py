"""Runs a TorchSharp program beside PyTorch, and names the line where they part."""
