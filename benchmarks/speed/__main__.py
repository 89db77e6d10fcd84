import argparse
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.progress import track
from rich.table import Table

from speed import growth, measures
from speed.workbench import Workbench

_MEASURES = {
    each.__name__: each
    for each in (
        measures.small,
        measures.steps,
        measures.tiny,
        growth.growth,
        measures.memory,
        measures.port,
        measures.traces,
        measures.prediction,
        measures.billion,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="pixi run bench", description="Measure sharpcheck beside checking by hand.")
    parser.add_argument("names", nargs="*", choices=list(_MEASURES), help="what to measure; all by default")
    parser.add_argument("--axes", nargs="+", choices=list(growth.AXES), default=[], help="of growth; all by default")
    options = parser.parse_args()
    names = options.names or list(_MEASURES)
    errors = Console(stderr=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(Path(folder), options.axes)
        chosen = track(names, "Measuring", console=errors, transient=True, disable=not errors.is_terminal)
        rows = [row for name in chosen for row in _MEASURES[name](bench)]
    table = Table("Work", "sharpcheck", "Yardstick", "Score", "Bar", "", "Score by medians")
    for row in rows:
        yardstick = "" if row.yardstick is None else f"{row.yardstick:.4g} {row.unit}"
        figures = (f"{row.ours:.4g} {row.unit}", yardstick, f"{row.score:.2f}", f"{row.bar:g}")
        median = "" if row.median_score is None else f"{row.median_score:.2f}"
        table.add_row(row.work.replace("[", r"\["), *figures, "met" if row.score <= row.bar else "MISSED", median)
    Console(width=130).print(table)
    return int(any(row.score > row.bar for row in rows))


if __name__ == "__main__":
    sys.exit(main())
