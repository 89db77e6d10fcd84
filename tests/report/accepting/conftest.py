import re

import pytest

from sharpcheck import Calls, Code, Finding, Item, KnownDifference, ProgramReport, Unchecked, Verdict
from sharpcheck.model.verdict import reconsidered
from sharpcheck.report.accepting import Baseline, set_aside

CALLS = {"zero_grad": "SC2001", "step": "SC1010", "cuda": "SC1003"}
KNOWN = KnownDifference("leaves-zeros", "A title", "default", "Why.", "How.")


def found_in(source, file, subjects):
    """A finding for each line that calls one of CALLS, and an unchecked call for each that calls save or backward."""
    for number, line in enumerate(re.split("\r\n|\n", source), 1):
        for name in (*CALLS, "save", "backward"):
            if (at := line.find(f".{name}(")) < 0:
                continue
            column = len(line[:at].encode("utf-16-le")) // 2 + 2
            if name in CALLS:
                items = tuple(Item(subject, "1", "2") for subject in subjects)
                known = (KNOWN,) * (name == "zero_grad")
                yield Finding(Code(CALLS[name]), file, number, column, "differs", items, call=name, known=known)
            else:
                yield Unchecked(number, column, f"{name}()", "it has no twin", essential=name == "backward")


@pytest.fixture
def judge(tmp_path):
    """Accepts and judges findings that are placed by the source's text. test_runs.py does it with real ones."""

    def judge_source(source, *, name="a.cs", baseline=None, update=False, strict=False, subjects=("weight",), **fields):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        found = list(found_in(source, str(path), subjects))
        report = ProgramReport(
            str(path),
            Verdict.DIFFERS,
            findings=tuple(each for each in found if isinstance(each, Finding)),
            unchecked=tuple(each for each in found if isinstance(each, Unchecked)),
            sources={str(path): source},
            **{"calls": Calls(9, 9)} | fields,
        )
        recorded = baseline and Baseline(str(baseline), updating=update)
        return reconsidered(set_aside(report, [KNOWN.id], recorded), strict=strict)

    return judge_source
