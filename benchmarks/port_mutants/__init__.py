"""Measures how many wrong ports `--against` lets pass. docs/detection.md has the method."""
