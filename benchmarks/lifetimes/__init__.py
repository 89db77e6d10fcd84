"""Generates programs with scopes, loops and kept tensors, whose leaks and early disposals are known."""
