"""pixi run threads [--runs N]"""

import argparse

from rich.console import Console
from rich.progress import track

from .verdicts import PROGRAMS, wrong_reports


def main() -> int:
    parser = argparse.ArgumentParser(description="Counts the right verdicts of programs that use many threads.")
    parser.add_argument("--runs", type=int, default=100, help="of each program (default: %(default)s)")
    runs = parser.parse_args().runs
    if runs < 1:
        parser.error("--runs must be 1 or more")
    console = Console(markup=False, highlight=False, soft_wrap=True)
    is_all_right = True
    for program in PROGRAMS:
        reports, right = wrong_reports(program, runs), 0
        for report in track(reports, program.name, runs, console=console, disable=not console.is_terminal):
            if report is None:
                right += 1
            else:
                console.print(str(report))
        console.print(f"{program.name}: {right} right verdicts of {runs}")
        is_all_right &= right == runs
    return 0 if is_all_right else 1


if __name__ == "__main__":
    raise SystemExit(main())
