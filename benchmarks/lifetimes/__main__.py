"""pixi run lifetimes [--seed N] [--count N]"""

import argparse
import random

from .programs import Program
from .trials import try_out


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Counts the generated programs whose leaks and disposals are all found."
    )
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="the first program's (default: random)"
    )
    parser.add_argument("--count", type=int, default=300, help="(default: %(default)s)")
    options = parser.parse_args()
    right, leaks, tidy, disposals, errors = 0, 0, 0, 0, [0.0]
    for seed in range(options.seed, options.seed + options.count):
        trial = try_out(program := Program(seed))
        right += not trial.faults
        leaks += sum(bool(each.leaks) for each in program.loops)
        tidy += sum(not each.leaks for each in program.loops)
        disposals += len(program.disposals)
        errors += trial.errors
        if trial.faults:
            print(f"--seed {seed} --count 1: {'; '.join(trial.faults)}", flush=True)
        if options.count == 1:
            print(program.source, trial.report, sep="\n")
    print(f"From seed {options.seed}, {right} of {options.count} programs get exactly their known answers.")
    print(f"They have {leaks} loops that leak, {tidy} that do not, and {disposals} early disposals.")
    print(f"The worst of {len(errors) - 1} counts of bytes is {max(errors):.1%} off.")
    return 0 if right == options.count else 1


if __name__ == "__main__":
    raise SystemExit(main())
