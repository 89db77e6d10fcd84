"""Virtual GPUs: `cuda:0` to `cuda:N-1`, with real values and CUDA's device rules, on a machine with no GPU.

Importing this package does not import torch. See docs/reference/virtual-gpus.md.
"""

import sys

from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import MOST_DEVICES
from sharpcheck.system.devices._library import Library, library_for

__all__ = ["are_available", "install", "installed_count", "is_unsupported", "library_for", "seed_generators"]

_installed_count: int | None = None
_installed: Library | None = None


def install(count: int) -> None:
    """Give this process `count` virtual GPUs, and import torch.

    Call it before anything else imports torch. A second call with the same count does nothing.
    """
    global _installed_count, _installed
    if isinstance(count, bool) or not isinstance(count, int) or not 0 <= count <= MOST_DEVICES:
        raise UsageError(f"The number of virtual GPUs must be a whole number from 0 to {MOST_DEVICES}, not {count!r}.")
    if _installed_count == count:
        return
    if _installed_count is not None:
        raise UsageError(
            f"This process already has {_installed_count} virtual GPUs, and that cannot change. "
            f"Start another process to have {count}."
        )
    if "torch" in sys.modules:
        raise UsageError(
            "torch is already imported, and it looks for GPUs only once. "
            "Call sharpcheck.devices.install() before anything imports torch."
        )

    library = Library()
    library.announce(count)
    from sharpcheck.system.devices import _torch_cuda  # Imports torch.

    library.take_over()
    _torch_cuda.patch(count, library)
    _installed_count, _installed = count, library


def seed_generators() -> None:
    """Give each virtual GPU's default generator the fixed seed that a C# program starts from."""
    if _installed is not None:
        _installed.seed_generators()


def are_available() -> bool:
    """Whether their library is there, and is built for the installed torch. This does not import torch."""
    try:
        Library()
    except InstallationError:
        return False
    return True


def installed_count() -> int | None:
    """The number of virtual GPUs, or None before `install`."""
    return _installed_count


def is_unsupported(message: str) -> bool:
    """Whether an error's message reports a limit of the virtual GPUs, and not a fault in the program."""
    return "not supported on virtual GPUs" in message
