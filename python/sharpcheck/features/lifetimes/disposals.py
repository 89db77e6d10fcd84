"""A tensor that is used after it was disposed. The catalogue has the fix for each kind of disposal."""

from dataclasses import replace

from sharpcheck.features.lifetimes import wording
from sharpcheck.model.findings import Code, Finding, Item
from sharpcheck.model.lifetimes import Act, Ledger, Misuse
from sharpcheck.model.report import ProgramReport

_OF_A_LOADER = {
    "MoveNext": "the DataLoader's next batch",
    "Dispose": "the end of the DataLoader's loop",
    "collate": "the DataLoader, with the samples of a batch,",
}


def judge(report: ProgramReport, ledger: Ledger) -> tuple[ProgramReport, list[Finding]]:
    """Where the call has an error already, since TorchSharp lost the tensor by itself, that is told how."""
    findings, new = list(report.findings), []
    for misuse in ledger.misuses:
        found = _finding(misuse)
        told = (at for at, each in enumerate(findings) if _is_about(each, misuse.used))
        if (at := next(told, None)) is None:
            new.append(found)
        else:
            findings[at] = replace(findings[at], notes=tuple(dict.fromkeys(findings[at].notes + found.notes)))
    return replace(report, findings=tuple(findings)), new


def _is_about(finding: Finding, use: Act) -> bool:
    return finding.code is Code.ONLY_TORCHSHARP_THROWS and (finding.file, finding.line) == (use.file, use.line)


def _finding(misuse: Misuse) -> Finding:
    made, disposed, used = misuse.made, misuse.disposed, misuse.used
    disposer = f"{_disposer(disposed)} at {disposed.line_from(used)}"
    note = (
        f"The tensor was made by {wording.title(made)} at {made.line_from(used)}, "
        f"disposed by {disposer}, and used at line {used.line}."
    )
    message = f"{wording.title(used)} uses a tensor that {disposer} has disposed; PyTorch would go on"
    found = wording.finding(
        Code.DISPOSED_TOO_SOON, used, message, [Item("the tensor", "disposed", "a tensor")], [note], misuse.stack
    )
    cause_call = f"DisposeScope of {disposed.member}" if disposed.is_scope else disposed.member
    step = misuse.steps_done + 1 if misuse.steps_done else None
    return replace(found, cause_line=disposed.line, cause_file=disposed.file, cause_call=cause_call, step=step)


def _disposer(act: Act) -> str:
    if act.is_scope:
        return "the dispose scope" + ("" if act.name.endswith("DisposeScope") else f" inside {wording.title(act)}")
    if act.name == "using":
        return "the `using`"
    if act.owner == "DataLoader":
        return _OF_A_LOADER.get(act.name, "the DataLoader")
    is_of_an_object = "." not in act.owner and act.owner and act.name != ".ctor"
    return f"{act.owner}.{act.name}()" if is_of_an_object else wording.title(act)
