"""Chooses how a built program is captured, and on which libtorch."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.program.built import Built
from sharpcheck.model.options import Options
from sharpcheck.system import libraries


def chosen_for(built: Built, options: Options) -> Built:
    if options.capture != "separate":
        return built
    torch = importlib.util.find_spec("torch")
    assert torch is not None and torch.origin is not None
    folder = Path(torch.origin).parent / "lib"
    return replace(
        built, capture="separate", libtorch=tuple(folder / libraries.file_name(name) for name in ("torch_cpu", "torch"))
    )
