"""Repeats programs that call TorchSharp from many threads, and counts the right verdicts."""
