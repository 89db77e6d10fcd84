"""Whatever a baseline holds, it is read or refused with a reason, and what is read can be written again."""

import json
import random
from collections import Counter

from sharpcheck import UsageError
from sharpcheck.report.accepting import Baseline, baseline_format
from sharpcheck.report.accepting.entries import BaselineEntry

ENTRY = BaselineEntry(
    "SC1010", "Adam.step", "o.step();", "Adam.zero_grad", ("0.weight",), 2, "b.cs", "T.Trains", "known"
)
SOUND = baseline_format.encode({"a.cs": [ENTRY, BaselineEntry("SC2001", "", "é")]})
PIECES = [
    *(b"null", b"true", b"-1", b"1e999", b"NaN", b"2.0", b"9" * 5000, b"[]", b"{}", b'""', b"[[]]", b"[" * 20_000),
    *(rb'"\u0000"', rb'"\ud800"', b'"' + b"x" * 5000 + b'"', b"\xff\xfe", b"\0", b"\n<<<<<<< HEAD\n", b'"programs"'),
]
# Each name and each value, in turn, so that most mutants are still JSON.
TOKENS = [json.dumps(each).encode() for each in (1, 2, "a.cs", "programs", "SC1010", "o.step();", "0.weight", "file")]


def mutated(generator):
    data = SOUND
    for _ in range(generator.randint(1, 2)):
        at = generator.randrange(len(data) + 1)
        data = generator.choice(
            [
                data[:at] + data[at + generator.randint(1, 40) :],
                data[:at] + generator.randbytes(1) + data[at + 1 :],
                data[:at] + generator.choice(PIECES) + data[at:],
                *[data.replace(generator.choice(TOKENS), generator.choice(PIECES), 1)] * 3,
            ]
        )
    return data


def test_a_mutated_baseline_is_read_or_refused(tmp_path):
    generator, path, outcomes = random.Random(1), tmp_path / "baseline.json", Counter()
    for _ in range(2000):
        path.write_bytes(data := mutated(generator))
        try:
            baseline = Baseline(str(path), updating=True)
        except UsageError:
            outcomes["refused"] += 1
            assert path.read_bytes() == data
            continue
        outcomes["read"] += 1
        baseline.missing_programs()
        programs = {name: entries for name, entries in baseline_format.decode(data).items() if entries}
        assert baseline_format.decode(baseline_format.encode(programs)) == programs

    assert min(outcomes["read"], outcomes["refused"]) > 100
