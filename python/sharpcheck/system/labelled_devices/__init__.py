"""Labelled GPUs: `cuda:0` to `cuda:N-1` in pure Python, on any torch. They behave as the virtual GPUs do.

A tensor's values stay on the CPU, and its storage carries the name of a GPU. Only Python code sees that name, so these
serve the twins, and not TorchSharp. Importing this package does not import torch.
See docs/reference/labelled-gpus.md.
"""

from sharpcheck.model.errors import UsageError

_installed_count: int | None = None


def install(count: int) -> None:
    """Give this process `count` labelled GPUs, and import torch.

    Call it before anything takes a function or a class from torch. A second call with the same count does nothing.
    """
    global _installed_count
    if _installed_count == count:
        return
    if _installed_count is not None:
        raise UsageError(f"This process already has {_installed_count} labelled GPUs, and that cannot change.")
    from sharpcheck.system.labelled_devices import _activation, _creation, _moves, _torch_cuda

    _activation.patch()
    _torch_cuda.patch(count)
    _moves.patch()
    _creation.patch()
    _installed_count = count


def installed_count() -> int | None:
    """The number of labelled GPUs, or None before `install`."""
    return _installed_count
