"""Records a PyTorch program step by step: the original, or the twins of the port's calls."""
