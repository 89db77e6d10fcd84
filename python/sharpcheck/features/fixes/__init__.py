"""Runs a program on two builds of TorchSharp, and reports what the second has fixed."""
