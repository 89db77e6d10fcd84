"""How much of TorchSharp's API the mapping covers."""
