"""Where sharpcheck is installed, and what to tell a user if that is incomplete or does not fit together."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
BUILT = PACKAGE / "_built"
"""The native libraries and the .NET host."""

REINSTALL = "Install sharpcheck's wheel again with pip, or in its checkout run `pixi run build`."

LIBTORCH = "2.10.0"
"""The one that the wheel is built for."""

_TORCHSHARP_FOR = {LIBTORCH: "0.107.0"}


def torch_command(version: str) -> str:
    return f"`pip install torch=={version}`"


def libtorch_mismatch(torchsharp: str, its_libtorch: str, pythons_libtorch: str) -> str:
    matching = _TORCHSHARP_FOR.get(pythons_libtorch)
    other_way = (
        f"move to the TorchSharp that is built for it, with `dotnet add package TorchSharp --version {matching}`"
        if matching
        else "use a TorchSharp that is built for it"
    )
    rebuild = "" if its_libtorch in _TORCHSHARP_FOR else ", and then install sharpcheck from source against that torch"
    return (
        f"TorchSharp {torchsharp} is built for libtorch {its_libtorch}, and Python has {pythons_libtorch}. They must "
        f"share one libtorch. Keep Python's and {other_way}; or run {torch_command(its_libtorch)}{rebuild}."
    )
