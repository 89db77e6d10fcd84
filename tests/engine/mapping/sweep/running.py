"""Runs cases under the oracle, many to a program, and sorts out what became of each."""

import enum
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import sharpcheck
from engine.mapping.sweep.cases import Case
from engine.mapping.sweep.recipes import recipe_of
from sharpcheck.model.report import Verdict
from sharpcheck.report.catalogue import explain
from sharpcheck.report.catalogue.loading import load_built_in

_HEAD = (
    "using System.Numerics; using TorchSharp; using TorchSharp.Modules; using static TorchSharp.torch; "
    "using static Samples; using F = TorchSharp.torch.nn.functional; using Module = TorchSharp.torch.nn.Module; "
    "using D = TorchSharp.torch.distributions; using Schedule = TorchSharp.torch.optim.lr_scheduler; "
    "static class Sweep { static string stage; public static string Folder;"
)
_MAIN = """
    static void Main(string[] arguments) {
        Folder = arguments[0];
        foreach (var number in new[] { $turns }) {
            Console.WriteLine($"@{number} began");
            manual_seed($seed);
            try { stage = "before"; typeof(Sweep).GetMethod($"Case{number}").CreateDelegate<Action>()(); }
            catch (Exception error) {
                Console.WriteLine($"@{number} {stage} {error.GetType().Name}: {error.Message}");
                // It has freed a GC handle twice, and any later case could crash.
                if (error.StackTrace.Contains("_tensor_generic")) return;
            }
        }
    }
}
"""
_STAGES = ("before", "call", "after")
_PATIENCE_SECONDS = 900


class Fate(enum.StrEnum):
    AGREES = "agrees"
    KNOWN = "gives a difference that the catalogue has"
    NO_COUNTERPART = "sets an argument that PyTorch lacks"
    BOTH_REFUSE = "is refused by both sides"
    UNEXPLAINED = "gives a difference that the catalogue lacks"
    UNCHECKED = "is not compared"
    BROKEN = "does not run"

    @property
    def reaches(self):
        return self in (Fate.AGREES, Fate.KNOWN)

    @property
    def is_fault(self):
        return self in (Fate.UNEXPLAINED, Fate.UNCHECKED, Fate.BROKEN)


@dataclass
class Result:
    case: Case
    findings: list = field(default_factory=list)
    unchecked: list = field(default_factory=list)
    thrown: tuple[str, str] | None = None
    """The stage in which C# threw, and the exception."""
    breakdown: str | None = None

    @property
    def fate(self):
        stage = self.thrown and self.thrown[0]
        if self.breakdown:
            return Fate.BROKEN
        if any(not finding.known for finding in self.findings):
            return Fate.UNEXPLAINED
        if self.case.lacks_counterpart and self.unchecked:
            return Fate.NO_COUNTERPART
        # What is made of an object that has differed need not be compared.
        if any(not self.findings or each.line <= self.findings[0].line for each in self.unchecked):
            return Fate.UNCHECKED
        if stage == "before":
            return Fate.BROKEN
        if stage == "call" and not any(finding.code == "SC1011" for finding in self.findings):
            return Fate.BOTH_REFUSE
        return Fate.KNOWN if self.findings else Fate.AGREES

    @property
    def detail(self):
        findings = [
            f"{each.code} {each.call} {each.subject}: {each.torchsharp} against {each.pytorch}"
            for each in self.findings
            if not each.known
        ]
        unchecked = [f"{each.call}: {each.reason}" for each in self.unchecked]
        return self.breakdown or next(iter(findings + unchecked), None) or " ".join(self.thrown or ())


def run(cases, seed):
    """A case that does not compile, or that ends its program, is set aside, and the rest run again."""
    results, entries = [], load_built_in()
    while cases:
        report = _compare(cases, seed)
        batch = [Result(case) for case in cases]
        if report.verdict is Verdict.REFUSED:
            for problem in report.problems:
                _result_at(batch, problem.line, problem.message).breakdown = problem.message
            results += [each for each in batch if each.breakdown]
            cases = [each.case for each in batch if not each.breakdown]
            continue
        began = _read_output(report, batch)
        for finding in report.findings:
            # Another stream of the same distribution is reported once a run, so it cannot be laid to one case.
            # The cases dispose of nothing, so what a call leaks is left to the sweep for leaks.
            if finding.code not in ("SC2009", "SC2061"):
                _result_at(batch, finding.line, finding.message).findings.append(finding)
        for each in report.unchecked:
            _result_at(batch, each.line, each.reason).unchecked.append(each)
        for result in batch:
            # Matched again, since one case's source must not satisfy an entry's pattern for another.
            result.findings = list(explain(result.findings, entries, result.case.source))
        if report.problems:
            batch[began - 1].breakdown = report.problems[0].message
        results += batch[:began]
        cases = cases[began:]
    return results


def program(cases, seed, rounds=2):
    lines = [_HEAD]
    for number, case in enumerate(cases):
        lines += [
            f"public static void Case{number}() {{ {case.before}",
            f'stage = "call"; {case.call}',
            f'stage = "after"; {case.after} }}',
        ]
    # Twice, since a call that has agreed is checked in another way the next time.
    turns = [at for at, case in enumerate(cases) for _ in range(1 if recipe_of(case.member).get("slow") else rounds)]
    main = _MAIN.replace("$turns", ", ".join(map(str, turns))).replace("$seed", str(seed))
    return "\n".join(lines) + main + Path(__file__).with_name("prelude.cs").read_text()


def _compare(cases, seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sweep.cs"
        path.write_text(program(cases, seed))
        return sharpcheck.compare(path, arguments=[folder], devices=1, timeout=_PATIENCE_SECONDS, keep_values=False)


def _read_output(report, batch):
    """Returns how many cases began."""
    began = 0
    for number, stage, text in re.findall(r"^@(\d+) (\w+) ?(.*)", report.output or "", re.MULTILINE):
        began = int(number) + 1
        if stage in _STAGES:
            batch[int(number)].thrown = (stage, text)
    assert began, f"the sweep did not start: {report}"
    return began


def _result_at(batch, line, text):
    number = (line - 2) // len(_STAGES) if line else -1
    if 0 <= number < len(batch):
        return batch[number]
    batch[0].breakdown = f"line {line}, in the code that all cases share: {text}"
    return batch[0]
