"""The names of a tensor's dimensions. Newer versions of PyTorch have none, and a labelled GPU cannot carry them."""

import re
from collections.abc import Sequence

import torch

from sharpcheck.engine.twins.argument import Argument
from sharpcheck.model.events import Site
from sharpcheck.system import labelled_devices

HAS_NAMED_TENSORS = hasattr(torch.Tensor, "has_names") and labelled_devices.installed_count() is None
"""If not, no twin has names, and a call that depends on them is unchecked for this reason."""
NO_NAMED_TENSORS = "it uses the names of dimensions, which the twins cannot have here"

_MEMBERS = frozenset({"get_names", "has_names", "rename", "rename_", "refine_names", "align_to", "align_as"})
_ABOUT_NAMES = re.compile(r"named tensors|dims? \[?(None, )*'|Name '\w+'|duplicate names")


def needs_names(site: Site, arguments: Sequence[Argument]) -> bool:
    if site.type not in ("TorchSharp.torch", "TorchSharp.torch.Tensor"):
        return False
    return site.name in _MEMBERS or any(
        (each.name == "names" and each.value is not None) or (each.name == "dim" and isinstance(each.value, str))
        for each in arguments
    )


def is_about_names(error: str) -> bool:
    return _ABOUT_NAMES.search(error) is not None


def has_names(tensor: torch.Tensor) -> bool:
    return HAS_NAMED_TENSORS and tensor.has_names()


def unnamed(tensor: torch.Tensor) -> torch.Tensor:
    """Over the same memory. Few operators take named tensors."""
    return tensor.rename(None) if has_names(tensor) else tensor
