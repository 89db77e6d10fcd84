"""Chooses how a built program is captured. The shared capture is the faster, so it is taken wherever it can work."""

import importlib.util
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.bridge.files import TorchSharpBuild, TorchSharpFiles
from sharpcheck.capture.program import libtorch, toolchain
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.libtorch import Brought
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Notice, NoticeKind
from sharpcheck.system import devices, installation

_NO_VIRTUAL_GPUS = "only sharpcheck's wheel for Linux x64 and Python 3.12 or later has virtual GPUs"


def chosen_for(built: Built, options: Options, directory: Path, brought: Brought | None = None) -> Built:
    """The search for nuget.config starts in `directory`."""
    brought = brought or Brought()
    torchsharp, repairs = toolchain.with_own_native(built.torchsharp, directory)
    built = replace(built, torchsharp=torchsharp, repairs=(*built.repairs, *repairs))
    obstacle = next(
        obstacles_to_sharing(built.version, needs_cuda=options.devices == "real" and brought.has_cuda), None
    )
    if obstacle and options.capture == "shared":
        raise UsageError(f"--capture shared cannot work here: {obstacle}. Leave the option out.")
    if obstacle is None and options.capture != "separate":
        return built
    chosen, repairs = libtorch.chosen_for(built, brought, directory)
    skia = [] if built.assembly else toolchain.skia_for(built.sources.values(), directory)
    notices = built.notices
    if options.devices != "real" and not chosen.has_virtual_gpus:
        lack = f"there are no virtual GPUs for libtorch {chosen.version}"
        message = f"{_NO_VIRTUAL_GPUS if installation.is_pure() else lack}, so it saw this machine's real devices."
        notices += (Notice(NoticeKind.REAL_DEVICES, built.program, message),)
    return replace(
        built,
        capture="separate",
        libtorch=(*chosen.libraries, *skia),
        repairs=(*built.repairs, *repairs),
        notices=notices,
    )


def grounds_in(options: Options) -> tuple[object, ...]:
    """All of the options that the choice depends on."""
    return options.capture, options.devices == "real"


def is_likely_separate(options: Options, torchsharp: TorchSharpFiles | None) -> bool:
    """As far as can be told before the program is built. `torchsharp` is the build that the user has chosen."""
    if options.capture is not None:
        return options.capture == "separate"
    return any(obstacles_to_sharing(toolchain.version_of(torchsharp) if torchsharp else None))


def obstacles_to_sharing(build: TorchSharpBuild | None, *, needs_cuda: bool = False) -> Iterator[str]:
    torch = installation.pythons_torch()
    if build is not None and build.libtorch != torch.version:
        yield f"TorchSharp {build.version} is built for libtorch {build.libtorch}, and Python has {torch.version}"
    if needs_cuda and not torch.has_cuda:
        yield "the program's libtorch is built for CUDA, and Python's is not"
    if not (installation.BUILT / "tensor_views.so").is_file() or not devices.are_available():
        yield f"this installation has no native libraries for torch {torch.version}"
    if importlib.util.find_spec("pythonnet") is None:
        yield "pythonnet is not installed"
