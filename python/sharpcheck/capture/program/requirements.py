"""What a file's directives and the options together make it build against."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sharpcheck.capture.bridge.files import TorchSharpBuild, TorchSharpFiles
from sharpcheck.capture.program import packages, toolchain
from sharpcheck.capture.program.pasted.directives import Directives, Package
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Problem, Repair

_INSTALLED = ("torchsharp", "torchvision", "fsharp.core", "sharpcheck")


@dataclass(frozen=True)
class Requirements:
    torchsharp: TorchSharpFiles
    version: TorchSharpBuild
    references: tuple[str, ...]
    repairs: tuple[Repair, ...] = ()
    problems: tuple[Problem, ...] = ()

    def with_references(self, paths: Iterable[Path]) -> "Requirements":
        """Of two with one name, the earlier stays."""
        named = {Path(path).name.lower(): path for path in reversed([*self.references, *map(str, paths)])}
        return replace(self, references=tuple(reversed(named.values())))


def resolve(directives: Directives, options: Options) -> Requirements:
    torchsharp, repairs = _torchsharp(directives.packages, options)
    repairs += [
        Repair(f"did not download {package.id}, since sharpcheck finds the libtorch", package.line)
        for package in directives.packages
        if packages.NATIVE.match(package.id)
    ]
    found = Requirements(
        torchsharp,
        toolchain.version_of(torchsharp),
        toolchain.references_of(options, torchsharp),
        (*directives.repairs, *repairs),
        tuple(directives.problems),
    ).with_references(directives.references)
    managed = [
        package
        for package in directives.packages
        if not packages.NATIVE.match(package.id) and package.id.lower() not in _INSTALLED
    ]
    if found.problems or not managed:
        return found
    try:
        return found.with_references(packages.unpack(tuple((each.id, each.version) for each in managed)))
    except UsageError as error:
        blamed = next((package for package in managed if f" {package.id} " in str(error)), managed[0])
        return replace(found, problems=(Problem(str(error), blamed.line),))


def _torchsharp(wanted: list[Package], options: Options) -> tuple[TorchSharpFiles, list[Repair]]:
    chosen = toolchain.find(options.torchsharp)
    pins = (each for each in wanted if each.id.lower().partition("-")[0] in ("torchsharp", "torchvision"))
    pin = next((each for each in pins if each.version and not each.version.startswith("*")), None)
    if pin is None or pin.version is None:
        return chosen, []
    asked, used = pin.version.removeprefix("[").removesuffix("]"), toolchain.version_of(chosen).version
    if asked == used or (asked.endswith("*") and used.startswith(asked[:-1])):
        return chosen, []
    reason = "--torchsharp decides."
    if options.torchsharp is None:
        try:
            return toolchain.released(pin.version if "," in asked else asked), []
        except UsageError as error:
            reason = str(error)
    return chosen, [Repair(f"used TorchSharp {used} in place of {pin.version}: {reason}", pin.line)]
