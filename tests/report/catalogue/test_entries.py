"""Runs both programs of every entry. A worker takes seconds to start, so many entries share one."""

import contextlib
import re
from dataclasses import dataclass

import pytest

from sharpcheck import Code, Severity
from sharpcheck.report.accepting import without_comments
from sharpcheck.report.catalogue import Entry, explain
from sharpcheck.report.catalogue.loading import load_built_in
from support import model_files

ENTRIES = [entry for entry in load_built_in() if not entry.fixed_in]
FIXED = [entry for entry in load_built_in() if entry.fixed_in]

# SC2009 is reported once in a run, so each entry for it has to be the first of a program.
STREAMS = [entry for entry in ENTRIES if entry.codes == [Code.RANDOM_STREAM]]
OTHERS = [entry for entry in ENTRIES if entry not in STREAMS]
# This one frees a GC handle twice, so whatever came after it could crash.
OTHERS.sort(key=lambda entry: entry.id == "tensor-grad-before-conversion")
BATCHES = [[first, *OTHERS[at :: len(STREAMS)]] for at, first in enumerate(STREAMS)]

DRIVER = """
#:package TorchSharp.PyBridge@1.4.4
using TorchSharp.PyBridge;
static void Try(int number, Action snippet)
{
    set_default_dtype(float32); set_default_device(CPU); set_grad_enabled(true);
    manual_seed(0); cuda.manual_seed_all(0);
    try { snippet(); }
    catch (Exception error) { Console.WriteLine($"snippet {number} threw {error.Message.Split('\\n')[0]}"); }
}
"""
FIRST_DECLARATION = re.compile(
    r"^(?:(?:public|sealed|static|abstract) )*(?:class|record|struct|enum) |\Z", re.MULTILINE
)


@dataclass
class Result:
    entry: Entry
    findings: tuple
    unchecked: list
    threw: str | None

    def ids(self):
        return {known.id for finding in self.findings for known in finding.known}

    def __str__(self):
        found = [(f.code.value, f.call, f.cause_call, f.items[:2], [k.id for k in f.known]) for f in self.findings]
        return f"{self.entry.id}: found {found}, unchecked {self.unchecked}, threw {self.threw}"


@pytest.fixture(autouse=True, scope="module")
def _among_model_files(tmp_path_factory):
    with contextlib.chdir(model_files.write_into(tmp_path_factory.mktemp("models"))):
        yield


def run_together(compare, entries, which):
    """Each snippet gets a namespace of its own, and what was found on its lines."""
    program = DRIVER + "".join(f"Try({number}, Entry{number}.Snippet.Run);\n" for number in range(len(entries)))
    spans = []
    for number, entry in enumerate(entries):
        snippet, first_line = getattr(entry, which), program.count("\n") + 1
        split = FIRST_DECLARATION.search(snippet).start()
        method = f"public static void Run() {{\n{snippet[:split]}\n}}"
        program += f"namespace Entry{number} {{ static class Snippet {{ {method} }}\n{snippet[split:]}\n}}\n"
        spans.append(range(first_line, program.count("\n") + 1))

    report = compare(program, keep_values=False, timeout=600)
    assert not report.problems, str(report)
    assert not report.accepted
    assert not report.accepted_unchecked
    thrown = dict(re.findall(r"^snippet (\d+) threw (.*)", report.output, re.MULTILINE))
    results = []
    for number, (entry, lines) in enumerate(zip(entries, spans, strict=True)):
        # Matched again, since one snippet's source must not satisfy another's pattern.
        own = [finding for finding in report.findings if finding.line in lines]
        findings = explain(own, load_built_in(), without_comments(getattr(entry, which)))
        unchecked = [each for each in report.unchecked if each.line in lines]
        results.append(Result(entry, findings, unchecked, thrown.get(str(number))))
    assert sum(len(result.findings) for result in results) == len(report.findings), "the driver itself differs"
    return results


def test_every_entry_is_in_a_batch():
    assert sorted(entry.id for batch in BATCHES for entry in batch) == sorted(entry.id for entry in ENTRIES)


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].id)
def test_each_entry_explains_its_own_program_and_no_finding_has_two_explanations(compare, batch):
    faults = [
        str(result)
        for result in run_together(compare, batch, "shows")
        if result.entry.id not in result.ids() or any(len(each.known) > each.count for each in result.findings)
    ]
    assert not faults, "\n".join(faults)


def test_each_workaround_agrees(compare):
    def is_fault(result):
        has_error = any(finding.severity is Severity.ERROR for finding in result.findings)
        # Any SC2009 there would hide the next entry's.
        has_parted = result.entry in STREAMS and any(each.code is Code.RANDOM_STREAM for each in result.findings)
        return has_error or has_parted or result.unchecked or result.threw or result.entry.id in result.ids()

    faults = [
        str(result) for result in run_together(compare, STREAMS + FIXED + OTHERS, "workaround") if is_fault(result)
    ]
    assert not faults, "\n".join(faults)


def test_what_is_said_to_be_fixed_agrees(compare):
    results = run_together(compare, FIXED, "shows")

    faults = [str(result) for result in results if result.findings or result.unchecked or result.threw]
    assert not faults, "\n".join(faults)
