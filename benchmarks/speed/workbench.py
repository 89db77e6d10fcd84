"""Runs the benchmark's programs in the three ways that are compared, each with one thread."""

import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sharpcheck.capture.bridge.files import HOST

PROGRAMS = Path(__file__).parent / "programs"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
SHARPCHECK = (sys.executable, "-m", "sharpcheck", "compare")

_PATIENCE_SECONDS = 900
_SECONDS_BETWEEN_WEIGHINGS = 0.05
_DIRECTIVES = "#:package TorchSharp-cpu@0.107.0\n#:property PublishAot=false\n"
_CLOCKS = {
    ".cs": r'"timed\t{step}\t{System.Diagnostics.Stopwatch.GetElapsedTime(0).Ticks / 10}\n',
    ".py": r'"timed\t{step}\t{__import__("time").perf_counter_ns() // 1000}\n',
}
# The C# code runs in the process whose memory matters. Under the separate capture, its parent is the checker.
_PEAK = """
static class PeakMemory
{
    public static void Show()
    {
        var parent = Field("self", "PPid").Split()[^1];
        Console.WriteLine($"{Field("self", "VmHWM")} parent {Field(parent, "VmHWM").ToLower()}");
    }

    static string Field(string process, string name) =>
        File.ReadLines($"/proc/{process}/status").First(line => line.StartsWith(name));
}
"""


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    yardstick: float | None
    unit: str
    bar: float
    """The most that `ours` may be, as a multiple of the yardstick if there is one."""
    median_score: float | None = None
    """Where the times are those of the machine's quiet moments: the score that their medians would give."""

    @property
    def score(self) -> float:
        return self.ours if self.yardstick is None else self.ours / self.yardstick


@dataclass(frozen=True)
class Run:
    seconds: float
    output: str
    family_bytes: int = 0
    """If it was weighed: the peak of all its processes together, with a shared page counted once."""

    @property
    def peak_bytes(self) -> int:
        return 1024 * max(map(int, re.findall(r"VmHWM:\s*(\d+)", self.output)))

    @property
    def parents_peak_bytes(self) -> int:
        return 1024 * max(map(int, re.findall(r"vmhwm:\s*(\d+)", self.output)))

    @property
    def timings(self) -> list[tuple[str, float]]:
        return [(name, float(number)) for name, number in re.findall(r"^timed\t(.*)\t(.*)$", self.output, re.M)]

    @property
    def step_milliseconds(self) -> list[float]:
        """For a program with a clock: the mean of each stretch between two readings."""
        stretches = itertools.pairwise((int(step), time) for step, time in self.timings)
        return [(end - start) / (last - first) / 1000 for (first, start), (last, end) in stretches]


class Workbench:
    def __init__(self, folder: Path, axes: list[str]) -> None:
        self.folder, self.axes = folder, axes
        self._edits = itertools.count()
        self._weighs = False

    @contextmanager
    def weighing(self) -> Iterator[None]:
        self._weighs = True
        yield
        self._weighs = False

    def edited(self, name: str, *, to: str | None = None, standalone: bool = False) -> Path:
        """A copy of a program that no compiler has seen."""
        path = self.folder / (to or name)
        source = (PROGRAMS / name).read_text()
        path.write_text(f"{_DIRECTIVES * standalone}{source}\nclass Edit{next(self._edits)};\n")
        return path

    def with_peak(self, name: str, *, standalone: bool = False) -> Path:
        """A copy that ends by showing its peak memory."""
        path = self.edited(name, to=f"peak-{name}", standalone=standalone)
        source = path.read_text()
        first_class = re.search(r"^class ", source, re.M)
        assert first_class is not None
        path.write_text(f"{source[: first_class.start()]}PeakMemory.Show();\n{source[first_class.start() :]}{_PEAK}")
        return path

    def with_clock(self, name: str, *, standalone: bool = False) -> Path:
        """A copy, in either language, that shows the time whenever it shows a loss."""
        path = self.folder / f"{'alone' if standalone else 'clock'}-{name}"
        source = (PROGRAMS / name).read_text().replace('"step {step}', _CLOCKS[path.suffix])
        path.write_text(_DIRECTIVES * standalone + source)
        return path

    def dotnet_run(self, name: str, *arguments: object) -> Run:
        return self._timed(
            ["dotnet", "run", self.edited(name, to=f"by-hand-{name}", standalone=True), "--", *arguments], alone=True
        )

    def build(self, source: Path) -> Path:
        """Of a standalone program, so that no compiler is timed."""
        output = source.with_suffix(".out")
        self._timed(["dotnet", "build", source, "-o", output])
        return output / f"{source.stem}.dll"

    def csharp(self, built: Path, *arguments: object) -> Run:
        return self._timed(["dotnet", built, *arguments], alone=True)

    def python(self, script: Path, *arguments: object) -> Run:
        return self._timed([sys.executable, script, *arguments])

    def compare(self, programs: list[Path], *arguments: object, against: Path | None = None) -> Run:
        return self._timed([*SHARPCHECK, *programs, *(["--against", against] if against else []), "--", *arguments])

    def compare_separately(self, programs: list[Path], *arguments: object) -> Run:
        return self._timed([*SHARPCHECK, *programs, "--capture", "separate", "--", *arguments])

    def trace(self, program: Path, steps: int) -> Path:
        path = program.with_suffix(".trace")
        self._timed([*SHARPCHECK, program, "--steps", steps, "--trace", path])
        return path

    def oracle(self, programs: list[Path]) -> Run:
        """From a .NET process that calls Oracle.Compare, as a test does."""
        project = self.folder / "oracle"
        project.mkdir(exist_ok=True)
        (project / "Program.cs").write_text((PROGRAMS / "oracle.cs").read_text())
        (project / "oracle.csproj").write_text(
            '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType>'
            "<TargetFramework>net10.0</TargetFramework><ImplicitUsings>enable</ImplicitUsings></PropertyGroup>"
            f'<ItemGroup><Reference Include="{HOST / "SharpCheck.dll"}" /></ItemGroup></Project>'
        )
        self._timed(["dotnet", "build", project, "-o", project / "out"])
        return self._timed(["dotnet", project / "out" / "oracle.dll", *programs])

    def _timed(self, command: list[object], *, alone: bool = False) -> Run:
        environment = ENVIRONMENT | {"SHARPCHECK_PYTHON": sys.executable}
        if alone and (library := Path(sys.prefix) / "lib" / "libstdc++.so.6").exists():
            # TorchSharp's native library asks for a newer one than some systems have.
            environment["LD_PRELOAD"] = str(library)
        words, start = list(map(str, command)), time.perf_counter()
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True, env=environment, cwd=self.folder) as process,
            ThreadPoolExecutor() as pool,
        ):
            peak = pool.submit(_family_peak, process) if self._weighs else None
            try:
                output, errors = process.communicate(timeout=_PATIENCE_SECONDS)
            finally:
                process.kill()
            seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{' '.join(words)} ended with {process.returncode}:\n{output}{errors}")
        return Run(seconds, output, peak.result() if peak else 0)


def _family_peak(process: subprocess.Popen[str]) -> int:
    peak = resident = 0
    while process.returncode is None:
        with suppress(psutil.Error):
            family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
            # The proportional size is slow to read, so it is read only at a new height.
            if (now := sum(each.memory_info().rss for each in family)) > 1.005 * resident:
                resident, peak = now, max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(_SECONDS_BETWEEN_WEIGHINGS)
    return peak
