"""The trace format, which docs/reference/trace-format.md describes."""
