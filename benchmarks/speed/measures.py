"""What is measured. Each gives its rows."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from speed.workbench import ENVIRONMENT, PROGRAMS, SHARPCHECK, Row, Run, Workbench

_SMALL = "mlp-regression"
_REPEATS = 3
_ROUNDS_OF_STEPS = 5
_FURTHER = 8
_MEGABYTE = 1e6
_LARGE_WIDTH = 2041
_PORT_LAYERS, _PORT_WIDTH = 8, 1581
_FEW_LAYERS, _LAYERS_OF_A_BILLION = 2, 20
_SEPARATE_STEP_BAR = 2.5
_MOST_TRACE_MIB = 42.8
_PAUSE_BETWEEN_EDITS = 1.0


def small(bench: Workbench) -> Iterator[Row]:
    name = f"{_SMALL}.cs"
    # The first restores packages, and the second starts the compiler server that an edit loop has.
    for _ in range(2):
        bench.dotnet_run(name)
    dotnet, python, first = _medians(
        lambda: bench.dotnet_run(name),
        lambda: bench.python(PROGRAMS / f"{_SMALL}.py"),
        lambda: bench.compare([bench.edited(name)]),
    )
    yield Row("One small program, from a new process", first, dotnet + python, "s", 0.5)
    copies = [bench.edited(name, to=f"copy{number}.cs") for number in range(1 + _FURTHER)]
    [together] = _medians(lambda: bench.compare(copies))
    yield Row("Each further one, in one command", (together - first) / _FURTHER, dotnet, "s", 0.5)
    yield Row("Each further one, in --watch", _watched(bench, name), dotnet, "s", 0.5)
    calls = [seconds for _, seconds in bench.oracle(copies).timings]
    yield Row("Each further one, from Oracle.Compare", statistics.mean(calls[1:]), dotnet, "s", 0.5)


def steps(bench: Workbench) -> Iterator[Row]:
    for name, count, bar in (("gpt", 25, 0.9), ("mlp", 1000, 1.1)):
        program, twin = bench.with_clock(f"{name}.cs"), bench.with_clock(f"{name}.py")
        built = bench.build(bench.with_clock(f"{name}.cs", standalone=True))
        alone = (partial(bench.csharp, built), partial(bench.python, twin))
        ways = (*alone, partial(bench.compare, [program]), partial(bench.compare_separately, [program]))
        times: list[list[float]] = [[] for _ in ways]
        for _ in range(_ROUNDS_OF_STEPS):
            for way, own in zip(ways, times, strict=True):
                own += way(count).step_milliseconds
        quiet, usual = sum(map(_when_quiet, times[:2])), sum(map(statistics.median, times[:2]))
        for capture, own, most in (("", times[2], bar), (", separate capture", times[3], _SEPARATE_STEP_BAR)):
            work = f"Each further step of {name}.cs{capture}"
            yield Row(work, _when_quiet(own), quiet, "ms", most, statistics.median(own) / usual)


def tiny(bench: Workbench) -> Iterator[Row]:
    times: dict[str, list[float]] = {}
    for name, microseconds in bench.compare([bench.edited("tiny.cs")], 5000).timings:
        times.setdefault(name, []).append(microseconds)
    for name, own in times.items():
        yield Row(f"A tiny call: {name}", _when_quiet(own), None, "µs", 20, statistics.median(own))


def memory(bench: Workbench) -> Iterator[Row]:
    def peak(name: str, argument: int) -> float:
        return bench.compare([bench.with_peak(name)], argument).peak_bytes / _MEGABYTE

    def peak_of_both(name: str, argument: int) -> float:
        run = bench.compare_separately([bench.with_peak(name)], argument)
        return (run.peak_bytes + run.parents_peak_bytes) / _MEGABYTE

    for name, few in (("gpt.cs", 10), ("mlp.cs", 300)):
        yield Row(f"Peak memory of {name} at ten times the steps", peak(name, 10 * few), peak(name, few), "MB", 1.1)
        yield Row("The same, separate capture", peak_of_both(name, 10 * few), peak_of_both(name, few), "MB", 1.1)
    built = bench.build(bench.with_peak("large.cs", standalone=True))
    alone = (bench.csharp(built, _LARGE_WIDTH).peak_bytes - bench.csharp(built, 1).peak_bytes) / _MEGABYTE
    ours = peak("large.cs", _LARGE_WIDTH) - peak("large.cs", 1)
    yield Row("Memory for 100 million parameters under Adam", ours, alone, "MB", 2.5)


def port(bench: Workbench) -> Iterator[Row]:
    program, original = bench.edited("wide-port.cs"), PROGRAMS / "wide-port.py"
    with bench.weighing():
        empty, full = (bench.compare([program], width, against=original).family_bytes for width in (1, _PORT_WIDTH))
    model = 4 * _PORT_LAYERS * _PORT_WIDTH * (_PORT_WIDTH + 1)
    work = "Memory for a port under Adam, against its model's size"
    yield Row(work, (full - empty) / _MEGABYTE, model / _MEGABYTE, "MB", 18)


def traces(bench: Workbench) -> Iterator[Row]:
    size = bench.trace(bench.edited("mlp.cs"), steps=100).stat().st_size
    yield Row("The trace of 100 steps of mlp.cs", size / (1 << 20), None, "MiB", _MOST_TRACE_MIB)


def prediction(bench: Workbench) -> Iterator[Row]:
    """Of 100 million parameters, as one checks a port by hand: `dotnet run` after an edit, and then Python."""
    layers, original = _FEW_LAYERS, PROGRAMS / "llm.py"
    bench.python(original, layers)
    for _ in range(2):
        bench.dotnet_run("llm.cs", layers)
    dotnet, python, ours = _medians(
        lambda: bench.dotnet_run("llm.cs", layers),
        lambda: bench.python(original, layers),
        lambda: bench.compare([bench.edited("llm.cs")], layers, against=original),
    )
    yield Row("A prediction with 100 million parameters, against its original", ours, dotnet + python, "s", 1.5)


def billion(bench: Workbench) -> Iterator[Row]:
    """Each way runs once. It needs 6 GB of memory, and 2 GB for the checkpoint."""
    layers, original = _LAYERS_OF_A_BILLION, PROGRAMS / "llm.py"
    built = bench.build(bench.edited("llm.cs", to="alone-llm.cs", standalone=True))
    bench.python(original, layers)
    with bench.weighing():
        csharp, python = bench.csharp(built, layers), bench.python(original, layers)
        alone = bench.compare([bench.edited("llm.cs")], layers)
        against = bench.compare([bench.edited("llm.cs")], layers, against=original)
    both = csharp.family_bytes + python.family_bytes
    work = "Memory for a billion bfloat16 parameters, generating"
    yield Row(work, alone.family_bytes / _MEGABYTE, csharp.family_bytes / _MEGABYTE, "MB", 1.3)
    yield Row("The same, against its original", against.family_bytes / _MEGABYTE, both / _MEGABYTE, "MB", 1.3)
    yield Row("The time of that prediction", against.seconds, csharp.seconds + python.seconds, "s", 1.5)


def _when_quiet(times: list[float]) -> float:
    """The first decile. Others on the machine can double a time, for seconds on end."""
    return statistics.quantiles(times, n=10, method="inclusive")[0]


def _medians(*ways: Callable[[], Run]) -> list[float]:
    """The ways take turns, so that a busy moment of the machine hits them all."""
    rounds = [[way().seconds for way in ways] for _ in range(_REPEATS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def _watched(bench: Workbench, name: str) -> float:
    """From saving the file to the last line of its report."""
    path = bench.edited(name)
    command = [*SHARPCHECK, str(path), "--watch"]
    waits = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=ENVIRONMENT
    ) as watcher:
        assert watcher.stdout is not None
        try:
            start = time.perf_counter()
            for _ in range(1 + _FURTHER):
                next(line for line in watcher.stdout if line.startswith(f"{path}: agrees"))
                waits.append(time.perf_counter() - start)
                time.sleep(_PAUSE_BETWEEN_EDITS)
                bench.edited(name)
                start = time.perf_counter()
        finally:
            watcher.terminate()
    return statistics.mean(waits[1:])
