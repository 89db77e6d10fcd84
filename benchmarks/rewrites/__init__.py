"""Checks that a verdict survives rewrites that change nothing. docs/reference/detection.md has the method."""
