"""Measures how many mistakes in multi-device training are found. docs/reference/detection.md has the method."""
