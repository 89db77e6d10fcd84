"""The separate capture: the program runs in a process of its own, on its own TorchSharp and libtorch."""
