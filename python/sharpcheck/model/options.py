"""The one definition of the options. The command line and the Python API are both made from it."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from sharpcheck.model.errors import UsageError

DEFAULT_DEVICES = 8
MOST_DEVICES = 64
MOST_RANKS = 64

Target: TypeAlias = Literal["cpu", "cuda", "labels", "xla"]
"""What stands for a trace's GPUs in a replay."""
TARGETS = ("cpu", "cuda", "labels", "xla")
StrPath: TypeAlias = str | os.PathLike[str]
DeviceChoice: TypeAlias = int | Literal["real"]
Capture: TypeAlias = Literal["shared", "separate"]
Output: TypeAlias = Literal["capture", "stdout", "stderr"]


def _flag(purpose: str, takes: str | None = None) -> dict[str, Any]:
    """What `--help` says of an option. One that `takes` no value is a switch."""
    return {"help": purpose} | ({"metavar": takes} if takes else {})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those with no flag are set only from Python. docs/reference/command-line.md has more on each."""

    oracle: bool = True
    """Whether calls are compared with PyTorch: true for `compare`, and false for `run`."""
    arguments: Sequence[str] = ()
    """Given to the program."""
    output: Output = "capture"
    """Where the program's standard output goes. Captured output is the report's `output`."""
    keep_values: bool = False
    """Whether findings keep their tensors, for `Finding.arrays()`."""
    history: bool = False
    """Whether to follow modules, devices, losses and errors over the run, for `render_html`."""
    solution: StrPath | None = None
    """The one that a project is built as part of. It is not the user's to set."""

    devices: DeviceChoice = field(
        default=DEFAULT_DEVICES,
        metadata=_flag(f"N virtual GPUs ({DEFAULT_DEVICES} by default), or the machine's real ones", "N|real"),
    )
    capture: Capture | None = field(
        default=None,
        metadata=_flag(
            "run the program in the checker's process, or in its own (by default, whichever works)", "shared|separate"
        ),
    )
    ranks: int | None = field(default=None, metadata=_flag("run in N processes, on torch.distributed", "N"))
    torchsharp: StrPath | None = field(
        default=None, metadata=_flag("a TorchSharp.dll, its folder, a built checkout or a NuGet version", "BUILD")
    )
    references: Sequence[StrPath] = field(default=(), metadata=_flag("another assembly that the program uses", "DLL"))
    filter: str | None = field(
        default=None, metadata=_flag("the tests of a suite to run, as for `dotnet test`", "EXPRESSION")
    )
    settings: StrPath | None = field(
        default=None, metadata=_flag("a suite's .runsettings, in place of the one that its project names", "FILE")
    )
    timeout: float | None = field(default=None, metadata=_flag("the time limit for each run", "SECONDS"))
    max_memory: int | None = field(default=None, metadata=_flag("the memory limit for each run, such as 4G", "SIZE"))
    gpu_memory: int | None = field(default=None, metadata=_flag("the memory of each virtual GPU, such as 8G", "SIZE"))
    steps: int | None = field(default=None, metadata=_flag("stop the program after N optimizer steps", "N"))
    trace: StrPath | None = field(
        default=None, metadata=_flag("save the run to this file, for `sharpcheck replay`", "FILE")
    )
    against: StrPath | None = field(
        default=None, metadata=_flag("also compare with the Python program that it was ported from", "FILE.py")
    )
    map: Sequence[str] = field(
        default=(), metadata=_flag("pair a module or parameter with the original's", "PORT=ORIGINAL")
    )
    strict: bool = field(default=False, metadata=_flag("fail on warnings (1) and on unchecked calls (5)"))
    fail_on_leaks: bool = field(default=False, metadata=_flag("fail if tensors pile up, however small they are"))
    baseline: StrPath | None = field(default=None, metadata=_flag("accept the findings that this file records", "FILE"))
    update_baseline: bool = field(default=False, metadata=_flag("record this run's findings in the baseline"))

    def flags(self) -> Iterator[str]:
        """The words that give these options on the command line."""
        for option in fields(self):
            value = getattr(self, option.name)
            if option.metadata and value != option.default:
                for each in value if isinstance(value, list | tuple) else [value]:
                    yield from (flag_of(option.name), *([] if each is True else [str(each)]))
        yield from ("--", *self.arguments) if self.arguments else ()

    def __post_init__(self) -> None:
        if self.devices != "real" and not _is_count(self.devices, 0, MOST_DEVICES):
            raise UsageError(
                f"devices must be a number of virtual GPUs from 0 to {MOST_DEVICES}, or 'real', not {self.devices!r}"
            )
        if self.ranks is not None and not _is_count(self.ranks, 1, MOST_RANKS):
            raise UsageError(f"ranks must be a number of processes from 1 to {MOST_RANKS}, not {self.ranks!r}")
        if self.steps is not None and not _is_count(self.steps, 1, math.inf):
            raise UsageError(f"steps must be a whole number, 1 or more, not {self.steps!r}")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if self.max_memory is not None and not _is_count(self.max_memory, 1, math.inf):
            raise UsageError(f"max_memory must be a positive number of bytes, not {self.max_memory!r}")
        if self.gpu_memory is not None and not _is_count(self.gpu_memory, 1, 1 << 62):
            raise UsageError(f"gpu_memory must be a positive number of bytes, not {self.gpu_memory!r}")
        if self.gpu_memory is not None and self.devices == "real":
            raise UsageError("--gpu-memory is the size of the virtual GPUs, so it cannot be used with --devices real.")
        if isinstance(self.arguments, str) or not all(isinstance(argument, str) for argument in self.arguments):
            raise UsageError(f"arguments must be a list of strings, not {self.arguments!r}")
        if self.output not in ("capture", "stdout", "stderr"):
            raise UsageError(f"output must be 'capture', 'stdout' or 'stderr', not {self.output!r}")
        if self.capture not in (None, "shared", "separate"):
            raise UsageError(f"capture must be 'shared' or 'separate', not {self.capture!r}")
        if self.update_baseline and self.baseline is None:
            raise UsageError("there is no baseline to update. Name its file with --baseline.")
        if self.trace is not None and self.ranks is not None:
            raise UsageError("a trace holds one process, so --trace cannot be used with --ranks.")


_PROGRAM = ("arguments", "devices", "capture", "torchsharp", "references", "timeout")
_REVIEW = ("strict", "baseline", "update_baseline", "keep_values", "history")
_RUN = (*_PROGRAM, "ranks", "filter", "settings", "max_memory", "gpu_memory", "output")

OPTIONS_OF = {
    "compare": (*_RUN, "steps", "trace", "against", "map", "fail_on_leaks", *_REVIEW),
    "run": _RUN,
    "replay": ("timeout", "max_memory", *_REVIEW),
    "repro": (*_PROGRAM, "steps"),
    "coverage": ("torchsharp",),
    "doctor": ("devices", "torchsharp"),
}
"""What each command takes, and so the functions of the API that stand for it."""


def flag_of(name: str) -> str:
    """Each use of a list's flag gives one item."""
    return "--reference" if name == "references" else f"--{name.replace('_', '-')}"


def options_for(command: str, given: dict[str, Any], **defaults: Any) -> Options:
    if unknown := [name for name in given if name not in OPTIONS_OF[command]]:
        raise TypeError(f"{unknown[0]!r} is not an option of {command}. It takes {', '.join(OPTIONS_OF[command])}.")
    return Options(oracle=command != "run", **defaults | given)


def _is_count(value: object, least: int, most: float) -> bool:
    return type(value) is int and least <= value <= most
