"""Measures the power to detect, on mutants of TorchSharp.dll. docs/detection.md has the method."""
