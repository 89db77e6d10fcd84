"""Checks that a verdict survives rewrites that change nothing. docs/detection.md has the method."""
