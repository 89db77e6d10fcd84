"""A program that is ready to run, or the reasons why it is not."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from sharpcheck.capture.bridge.files import TorchSharpBuild, TorchSharpFiles
from sharpcheck.model.errors import SharpcheckError
from sharpcheck.model.options import Capture
from sharpcheck.model.report import Notice, Problem, Repair

TestFramework: TypeAlias = Literal["xunit2", "xunit3", "nunit", "mstest"]


@dataclass(frozen=True)
class EntryPoint:
    """What to run in place of Main."""

    runner: str
    """A class of the host, such as `Running.TestRunner`, with a static `Run(Assembly program, string request)`."""
    request: str


@dataclass(frozen=True)
class Built:
    program: str
    """Its name in the report."""
    folder: Path
    """What WovenProgram.cs has saved."""
    torchsharp: TorchSharpFiles
    version: TorchSharpBuild
    references: tuple[str, ...] = ()
    """Assemblies beside which the program's dependencies are looked for."""
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each source file, by the name that its sites carry."""
    repairs: tuple[Repair, ...] = ()
    notices: tuple[Notice, ...] = ()
    assembly: Path | None = None
    """The .dll that it was woven from, if it came as one or as a project."""
    framework: TestFramework | None = None
    """If it is a test suite."""
    run_settings: Path | None = None
    """The .runsettings that its project names."""
    capture: Capture = "shared"
    libtorch: tuple[Path, ...] = ()
    """Under the separate capture, the libraries that its process loads first, in this order."""


class RefusedError(SharpcheckError):
    """The program cannot be read or compiled."""

    def __init__(
        self, problems: Sequence[Problem], sources: dict[str, str] | None = None, repairs: Sequence[Repair] = ()
    ) -> None:
        super().__init__(problems[0].message)
        self.problems, self.sources, self.repairs = list(problems), sources or {}, tuple(repairs)


def naming_version(problems: Sequence[Problem], torchsharp: str) -> list[Problem]:
    """The code may be right for the version that the user knows."""
    return [replace(problems[0], message=f"with TorchSharp {torchsharp}: {problems[0].message}"), *problems[1:]]
