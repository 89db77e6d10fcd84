"""The names of a tensor's dimensions, which newer versions of PyTorch do not have."""

import torch

HAS_NAMED_TENSORS = hasattr(torch.Tensor, "has_names")


def has_names(tensor: torch.Tensor) -> bool:
    return HAS_NAMED_TENSORS and tensor.has_names()


def unnamed(tensor: torch.Tensor) -> torch.Tensor:
    """Over the same memory. Few operators take named tensors."""
    return tensor.rename(None) if has_names(tensor) else tensor
