"""Has the host follow the tensors' lives, and adds to the report what its ledger shows."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharpcheck.features.lifetimes import disposals, exhaustion, leaks, memory
from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Finding
from sharpcheck.model.lifetimes import Ledger
from sharpcheck.model.report import Notice, NoticeKind, ProgramReport, Verdict
from sharpcheck.runner.feature import Feature, RunTask
from sharpcheck.runner.running import report_of
from sharpcheck.runner.traces.replaying import Replay
from sharpcheck.runner.worker.job import Job
from sharpcheck.runner.worker.task import Task
from sharpcheck.system import devices, scratch

_UNFOLLOWED = (
    "leaks and early disposals were not looked for, since this TorchSharp or its libtorch is laid out otherwise."
)


class Lifetimes(Feature):
    def run(self, task: Task, run: RunTask) -> ProgramReport:
        if isinstance(task, Replay):
            ledger = task.heading.ledger
            return _judged(run(task), {None: ledger} if ledger else {}, task.heading.sources)
        if not isinstance(task, Job):
            return run(task)
        if task.options.gpu_memory and not _virtual_gpus(task):
            reason = (
                f"--gpu-memory needs virtual GPUs, and there are none here for libtorch {task.built.version.libtorch}."
            )
            return report_of(task.program, UsageError(reason))
        with scratch.folder() as folder:
            settings = {"SHARPCHECK_LIFETIMES": _settings(task, folder)}
            report = run(replace(task, environment=task.environment | settings))
            read = {int(path.stem): _read(path) for path in folder.glob("*.json")}
        if None in read.values():
            notice = Notice(NoticeKind.NO_LIFETIMES, task.program, _UNFOLLOWED)
            return replace(report, notices=(*report.notices, notice))
        ledgers = {rank if report.ranks else None: ledger for rank, ledger in sorted(read.items()) if ledger}
        return _judged(replace(report, fails_on_leaks=task.options.fail_on_leaks), ledgers, task.built.sources)


def _virtual_gpus(job: Job) -> Path | None:
    built = job.built
    folder = built.libtorch[0].parent if built.libtorch else None
    return devices.library_for(built.version.libtorch, folder)


def _settings(job: Job, folder: Path) -> str:
    """As LifetimeSettings.cs reads them."""
    options, cache = job.options, None
    with suppress(RuntimeError):
        cache = scratch.cache() / "torchsharp"
    limit = options.gpu_memory, options.gpu_memory and _virtual_gpus(job)
    settings = options.oracle and folder, cache, options.steps, options.fail_on_leaks, *limit
    return "\n".join(str(each or "") for each in settings)


def _read(path: Path) -> Ledger | None:
    import msgspec

    ledger: Ledger | None = msgspec.json.decode(path.read_bytes(), type=Ledger | None)
    return ledger


def _judged(report: ProgramReport, by_rank: dict[int | None, Ledger], sources: dict[str, str]) -> ProgramReport:
    if report.verdict in (Verdict.REFUSED, Verdict.BROKEN):
        return report
    found: dict[tuple[str, str, int, int | None], Finding] = {}
    for rank, ledger in by_rank.items():
        report, used = disposals.judge(report, ledger)
        report, exhausted = exhaustion.judge(report, ledger)
        for finding in (*used, *exhausted, *leaks.findings(ledger, sources, report.fails_on_leaks)):
            first = found.get(key := (finding.code, finding.file, finding.line, finding.cause_line), finding)
            ranks = first.ranks if rank is None or rank in first.ranks else (*first.ranks, rank)
            found[key] = replace(first, file=first.file or report.program, ranks=ranks)
        report = replace(report, memory=report.memory + memory.of_devices(ledger, rank), ledger=ledger)
    report = replace(report, findings=(*report.findings, *found.values()))
    return replace(report, verdict=Verdict.DIFFERS) if report.errors else report
