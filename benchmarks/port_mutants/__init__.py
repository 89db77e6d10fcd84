"""Measures how many wrong ports `--against` lets pass. docs/reference/detection.md has the method."""
