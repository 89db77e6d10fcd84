"""What two multi-device mistakes cost on Fashion-MNIST, and at which step sharpcheck reports them."""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import mean

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

import sharpcheck

PROGRAM = Path(__file__).with_suffix(".cs")
FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
CHECKED_STEPS = 3


def accuracy(arguments: list[str], progress: Progress) -> float:
    """After one epoch with no oracle, in percent."""
    task = progress.add_task(f"{arguments[0]} {arguments[1]}, seed {arguments[3]}", total=None)
    command = [sys.executable, "-m", "sharpcheck", "run", str(PROGRAM), "--", *arguments]
    result, other = None, []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as training:
        assert training.stdout is not None
        for line in training.stdout:
            match line.split():
                case ["step", done, total]:
                    progress.update(task, completed=int(done), total=int(total))
                case ["correct", correct, total]:
                    result = 100 * int(correct) / int(total)
                case _:
                    other.append(line)
    if training.returncode or result is None:
        sys.exit(f"The training failed:\n{''.join(other)}")
    return result


def verdict(arguments: list[str]) -> str:
    report = sharpcheck.compare(PROGRAM, arguments=arguments, steps=CHECKED_STEPS, keep_values=False)
    if report.errors:
        return f"{report.errors[0].code} in step {report.errors[0].step}"
    return f"{report.verdict} for {CHECKED_STEPS} steps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="Debian's dataset-fashion-mnist has /usr/share/datasets/fashion-mnist"
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many times each form is trained (default: 3)")
    options = parser.parse_args()
    if missing := [name for name in FILES if not (options.folder / name).is_file()]:
        parser.error(
            f"{options.folder} lacks {', '.join(missing)}. Install dataset-fashion-mnist, and give its folder."
        )
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")

    table = Table("Sample", "Form", "Test accuracy", "Range", "sharpcheck")
    with Progress(console=Console(stderr=True)) as progress:
        for sample in ("replica-init", "rnn-stale-weights"):
            for form in ("broken", "fixed"):
                runs = [[sample, form, str(options.folder.resolve()), str(seed)] for seed in range(options.seeds)]
                found = [accuracy(each, progress) for each in runs]
                spread = f"{min(found):.1f} to {max(found):.1f}"
                table.add_row(sample, form, f"{mean(found):.1f}%", spread, verdict(runs[0]))
    Console().print(table)


if __name__ == "__main__":
    main()
