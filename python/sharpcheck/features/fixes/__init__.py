"""Runs a program on two builds of TorchSharp, and tells what the second has fixed."""
