"""Where sharpcheck is installed, and what to tell a user if that is incomplete or does not fit together."""

import importlib.util
import re
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sharpcheck.model.errors import InstallationError

PACKAGE = Path(__file__).parents[1]
BUILT = PACKAGE / "_built"
"""The native libraries and the .NET host."""

REINSTALL = "Install sharpcheck's wheel again with pip, or in its checkout run `pixi run build`."

LIBTORCH = "2.10.0"
"""The one that the wheel is built for."""


@dataclass(frozen=True)
class PythonsTorch:
    folder: Path
    version: str
    """Such as 2.10.0, without the name of the build."""
    has_cuda: bool


@cache
def pythons_torch() -> PythonsTorch:
    """This does not import it."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise InstallationError(f"PyTorch is not installed. Run {torch_command(LIBTORCH)}.")
    folder = Path(spec.origin).parent
    about = runpy.run_path(str(folder / "version.py"))
    return PythonsTorch(
        folder, ".".join(about["__version__"].partition("+")[0].split(".")[:3]), bool(about.get("cuda"))
    )


def is_pure() -> bool:
    """Whether this is the wheel that has no native code."""
    return not any(BUILT.glob("*.so"))


def torch_command(version: str) -> str:
    return f"`pip install torch=={version}`"


def release_of(version: str) -> tuple[int, ...]:
    """Such as (2, 10), for any version or build of that release."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:2]))
