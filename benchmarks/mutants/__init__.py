"""Measures the power to detect, on mutants of TorchSharp.dll. docs/reference/detection.md has the method."""
