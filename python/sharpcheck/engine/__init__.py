"""Events in, findings out: repeats each call in PyTorch, and compares the two sides. It needs no .NET."""
