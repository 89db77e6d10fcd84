"""Answers one request of `Oracle`: a lambda or a program, and the options to compare it with."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.capture.program import assembly, captures
from sharpcheck.capture.program.built import Built, EntryPoint, RefusedError
from sharpcheck.features.serving import nesting
from sharpcheck.features.serving.accepted_names import AcceptedNames
from sharpcheck.model import verdict
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import DEFAULT_DEVICES, Options
from sharpcheck.model.report import NoticeKind, Problem, ProgramReport
from sharpcheck.report import escaping
from sharpcheck.report.formats import json_form, text
from sharpcheck.runner import running
from sharpcheck.runner.review import Review
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

Json: TypeAlias = dict[str, Any]


class OracleService:
    """Threads may share it."""

    def __init__(self, runner: running.Runner) -> None:
        self._runner = runner
        self._outer = nesting.OuterRun.find()
        self._building = threading.Lock()
        self._kept: dict[tuple[object, ...], Built | ProgramReport] = {}
        self._folders = ExitStack()
        if self._outer is not None:
            # The names of the outer program and its files start there.
            os.chdir(self._outer.directory)

    def compare(self, request: Json) -> Json:
        options = self._options(request)
        self._runner.check(options)
        review, accepted = Review(options), AcceptedNames(request["accept"])
        with self._built(request, options) as program, scratch.folder() as folder:
            thrown = folder / "thrown.json"
            report = (
                review(_run(self._runner, request, program, options, folder)) if isinstance(program, Built) else program
            )
            report = accepted.applied(report, strict=options.strict)
            if "body" in request:
                # A comment elsewhere in the file is for another test.
                notices = tuple(each for each in report.notices if each.kind is not NoticeKind.UNUSED_COMMENT)
                report = replace(report, test=request["test"], notices=notices)
            if self._outer is not None:
                self._outer.add_report(report)
            return _reply(report, thrown)

    def _options(self, request: Json) -> Options:
        devices = request["devices"]
        if devices is None:
            devices = DEFAULT_DEVICES if self._outer is None else self._outer.options.devices
        passed_on = ("ranks", "strict", "timeout", "arguments", "against", "map", "fail_on_leaks", "gpu_memory")
        given = {name: request[name] for name in passed_on if name in request}
        capture = request.get("capture")
        if capture is None and self._outer is not None and request.get("ranks") is None:
            capture = self._outer.options.capture
        return Options(
            devices=devices, capture=capture, history=self._outer is not None and self._outer.options.history, **given
        )

    @contextmanager
    def _built(self, request: Json, options: Options) -> Iterator[Built | ProgramReport]:
        if "body" in request:
            yield self._assembly(request["program"], options)
        else:
            with self._runner.built(request["program"], options) as program:
                yield program

    def _assembly(self, path: str | None, options: Options) -> Built | ProgramReport:
        """It is loaded in the caller, so it is kept. With no path, it is the outer run's program."""
        key = (path, *captures.grounds_in(options))
        with self._building:
            if key not in self._kept:
                self._kept[key] = self._outer_program(options) if path is None else self._woven(path, options)
            return self._kept[key]

    def _woven(self, path: str, options: Options) -> Built | ProgramReport:
        self._runner.warm_up(options)
        try:
            return assembly.build(path, options, self._folders.enter_context(scratch.folder()), absolute_names=True)
        except (RefusedError, UsageError, InstallationError) as error:
            return running.report_of(path, error)

    def _outer_program(self, options: Options) -> Built | ProgramReport:
        assert self._outer is not None, "only a program in a worker has no path"
        built, given = self._outer.built, self._outer.options
        needed = options.capture or (built.capture if options.ranks is None else "shared")
        if given.oracle and built.capture == needed:
            return built
        # It was built for `sharpcheck run`, and reports no calls, or else for another capture.
        options = replace(options, torchsharp=given.torchsharp, references=given.references)
        return self._folders.enter_context(self._runner.built(built.program, options, allow_suite=True))


def _reply(report: ProgramReport, thrown: Path) -> Json:
    """What the test prints or throws ends up in a log, and is escaped. The report's fields stay as they are."""
    fields = json_form.to_json(report)
    findings = (*report.findings, *(each.found for each in report.accepted))
    for each, finding in zip((*fields["findings"], *fields["accepted"]), findings, strict=True):
        each["text"] = text.headline(finding)
    for each, call in zip(fields["unchecked"], report.unchecked, strict=True):
        each["text"] = escaping.printable(
            f"{call.file or report.program}({call.line}): unchecked: {call.call}: {call.reason}"
        )
    exception = json.loads(thrown.read_text(encoding="utf-8")) if thrown.exists() else None
    if exception is not None:
        exception |= {part: escaping.Output().escaped(exception[part]) for part in ("message", "stack")}
    return {
        "report": fields,
        "text": str(report),
        "output": report.output,
        "printed": escaping.Output().escaped(report.output or ""),
        "thrown": exception,
    }


def _run(runner: running.Runner, request: Json, program: Built, options: Options, folder: Path) -> ProgramReport:
    job = Job(program, options=options, directory=Path(request["directory"]), environment=request["environment"])
    if "body" not in request:
        return runner.run_job(job)
    entry = EntryPoint("Running.BodyRunner", json.dumps({"body": request["body"], "folder": str(folder)}))
    report = runner.run_job(replace(job, entry=entry))
    if not report.problems and len(list(folder.glob("*.ended"))) < (options.ranks or 1):
        # For a program, exit code 0 is a good end. Here, the assertions after it have not run.
        return verdict.concluded(
            report, oracle=True, problem=Problem("the body ended the process before it had finished.")
        )
    return report
