"""How time and memory grow when a program is made ten times larger along one axis."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

import sharpcheck
from speed.workbench import ENVIRONMENT, PROGRAMS, Row, Workbench

_FOLDER = PROGRAMS / "growth"
_ROUNDS = 2
_FACTOR, _BAR = 10, 11
_SECONDS_BETWEEN_WEIGHINGS = 0.02
# A run that follows a short one would otherwise wait for .NET to start, and one that follows a long one would not.
_SECONDS_FOR_A_SPARE_WORKER = 0.3
# Two runs of one program differ by a few, so a ratio to less would be noise.
_LEAST_MEGABYTES = 8
_OPENING = "using TorchSharp;\nusing static TorchSharp.torch;\n"
_SUITE = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup><TargetFramework>net10.0</TargetFramework></PropertyGroup>
  <ItemGroup>
    <PackageReference Include="Microsoft.NET.Test.Sdk" Version="18.12.0" />
    <PackageReference Include="xunit" Version="2.9.3" />
    <PackageReference Include="TorchSharp" Version="0.107.0" />
  </ItemGroup>
</Project>"""


@dataclass(frozen=True)
class Axis:
    title: str
    size: int
    """The smaller of the two."""
    program: str | Callable[[Path, int], Path]
    """One that takes its size as an argument, or what writes one of that size in a folder."""
    options: Callable[[int], dict[str, Any]] = field(default=lambda _: {})
    least: int = 1
    """The size whose cost is taken for start-up."""
    verdict: str = "agrees"


def _with_lines(line: str) -> Callable[[Path, int], Path]:
    def write(folder: Path, count: int) -> Path:
        # In methods of a length that people write.
        parts = (f"Part{at}();\nvoid Part{at}() {{\n{line * min(20, count - at)}}}\n" for at in range(0, count, 20))
        path = folder / "lines.cs"
        path.write_text(f"{_OPENING}var x = full(4, 0.5f);\n{''.join(parts)}")
        return path

    return write


def _suite(folder: Path, count: int) -> Path:
    tests = "".join(f"[Xunit.Fact] public void Adds{at}() => ones(4).add({at});\n" for at in range(count))
    (folder / "Tests.cs").write_text(f"{_OPENING}public class Tests {{\n{tests}}}")
    (folder / "Tests.csproj").write_text(_SUITE)
    return folder / "Tests.csproj"


def _against(name: str) -> Callable[[int], dict[str, Any]]:
    return lambda _: {"against": _FOLDER / name}


AXES = {
    "indexed": Axis("Layers of a ModuleList, by index", 100, "indexed-layers.cs"),
    "named": Axis("Parts that are added and read by name", 100, "named-layers.cs"),
    "leaves": Axis("Live leaves, and backwards among them", 4000, "many-leaves.cs", least=10),
    "tensors": Axis("Live tensors, while large ones come and go", 4000, "live-tensors.cs"),
    "models": Axis("Models, each with an optimizer", 150, "many-models.cs"),
    "port": Axis("Layers of a port", 100, "deep-port.cs", _against("deep-port.py")),
    "groups": Axis("Parameter groups", 100, "groups.cs", least=2),
    "hooks": Axis("Hooks", 150, "hooks.cs"),
    "replicas": Axis("Replicas", 6, "replicas.cs", lambda _: {"devices": 64}, least=2),
    "ranks": Axis("Ranks", 3, "ranks.cs", lambda size: {"ranks": size}, least=2),
    "findings": Axis("Findings", 200, _with_lines("erfinv(x);\n"), verdict="differs"),
    "threads": Axis("Threads", 40, "threads.cs"),
    "sites": Axis("Call sites", 600, _with_lines("x.add(1).Dispose();\n")),
    "tests": Axis("Tests in a suite", 5, _suite),
    "tokens": Axis("Tokens generated", 2000, "tokens.cs"),
    "port-tokens": Axis("Tokens generated, against the original", 200, "tokens.cs", _against("tokens.py")),
}


def growth(bench: Workbench) -> Iterator[Row]:
    for name in bench.axes or AXES:
        yield from _along(AXES[name], bench.folder / name)


def _along(axis: Axis, folder: Path) -> Iterator[Row]:
    """Others on the machine can double a time. A short run escapes them more easily, so the means are compared."""
    least, size, largest = axis.least, axis.size, axis.least + _FACTOR * (axis.size - axis.least)
    # Only the third job finds a spare worker.
    for _ in range(2):
        _cost(axis, folder / str(least), least)
    costs: dict[int, list[tuple[float, float]]] = {least: [], size: [], largest: []}
    for each in (*(least, size, size, largest) * _ROUNDS, size, least):
        costs[each].append(_cost(axis, folder / str(each), each))
    seconds = (statistics.mean(cost[0] for cost in own) for own in costs.values())
    megabytes = (min(cost[1] for cost in own) for own in costs.values())
    for work, (start, small, large), floor, unit in (
        (f"{axis.title}: {largest:,} against {size:,}", seconds, 0, "s"),
        ("  in memory", megabytes, _LEAST_MEGABYTES, "MB"),
    ):
        yield Row(work, large - start, max(small - start, floor), unit, _BAR)


def _cost(axis: Axis, folder: Path, size: int) -> tuple[float, float]:
    """Seconds, and the megabytes of the workers' peaks together. What serves them is warm, and is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    path = _FOLDER / axis.program if isinstance(axis.program, str) else axis.program(folder, size)
    options = axis.options(size) | ({"arguments": [str(size)]} if path.suffix == ".cs" else {})
    compare = sharpcheck.compare_tests if path.suffix == ".csproj" else _compare_one
    peak = 0
    time.sleep(_SECONDS_FOR_A_SPARE_WORKER)
    with mock.patch.dict(os.environ, ENVIRONMENT), ThreadPoolExecutor() as pool:
        start = time.perf_counter()
        run = pool.submit(lambda: (compare(path, **options), time.perf_counter() - start))
        while not run.done():
            peak = max(peak, _workers_bytes())
            time.sleep(_SECONDS_BETWEEN_WEIGHINGS)
    reports, seconds = run.result()
    if wrong := [each for each in reports if each.verdict != axis.verdict]:
        raise SystemExit(f"{axis.title}, at {size}:\n{wrong[0]}")
    return seconds, peak / 1e6


def _compare_one(path: Path, **options: Any) -> list[sharpcheck.ProgramReport]:
    return [sharpcheck.compare(path, **options)]


def _workers_bytes() -> int:
    total = 0
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += each.memory_info().rss if each.name().startswith("python") else 0
    return total
