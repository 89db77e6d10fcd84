"""Has a worker list a suite's tests, or run one, and reads what xunit says there."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.capture.program.suite_filters import Properties
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import RunJob
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

Message: TypeAlias = dict[str, Any]

_DISCOVERY_SETTINGS = ("preEnumerateTheories", "methodDisplay", "methodDisplayOptions")


@dataclass(frozen=True)
class XunitCase:
    """A fact, a row of a theory, or a whole theory whose data xunit cannot serialize."""

    name: str
    """Unlike the name that xunit shows, it is the only one in its suite."""
    collection: str
    skip_reason: str | None
    properties: Properties = field(compare=False, repr=False)
    serialization: str = field(repr=False)


class Suite:
    def __init__(self, built: Built, options: Options) -> None:
        assert built.assembly is not None
        self._built, self._options, self._folder = built, replace(options, output="capture"), built.assembly.parent
        self._configuration = _configuration(built.assembly)
        self.unlisted: list[str] = []
        """Why discovery has passed over some tests."""
        self.is_parallel = self._configuration.get("parallelizeTestCollections") is not False
        self.is_parallel &= self._configuration.get("maxParallelThreads") != 1
        self.is_parallel &= self._configuration.get("parallelMode") != "none"

    def discover(self, run: RunJob) -> tuple[list[XunitCase], ProgramReport]:
        """On the devices that the tests will have, since an attribute may skip a test for want of a GPU."""
        # A limit that suits one test may be too short for listing thousands.
        limit = self._options.timeout and max(self._options.timeout, 120)
        report, messages = self._ask(
            None, run, replace(self._options, timeout=limit, steps=None, ranks=None, trace=None)
        )
        self.is_parallel &= not any(each["Disabled"] for each in messages if each["$type"] == "sharpcheck-parallelism")
        self.unlisted = [reason for reason in map(_listing_failure, messages) if reason]
        found = [each for each in messages if each["$type"] == "test-case-discovered"]
        found.sort(key=lambda each: (each["TestClassName"], each["TestMethodName"]))
        cases: dict[str, XunitCase] = {}
        for message in found:
            name = shown = message["TestCaseDisplayName"]
            repeat = 1
            while name in cases:
                name = f"{shown} [{(repeat := repeat + 1)}]"
            # In version 3 a skip may depend on a condition that is evaluated when the test is run.
            skip_reason = (message["SkipReason"] or None) if self._built.xunit == 2 else None
            cases[name] = XunitCase(
                name, message["TestCollectionUniqueID"], skip_reason, _properties(message), message["Serialization"]
            )
        return list(cases.values()), report

    def execute(self, case: XunitCase, run: RunJob) -> tuple[ProgramReport, list[Message]]:
        return self._ask(case, run, self._options)

    def _ask(self, case: XunitCase | None, run: RunJob, options: Options) -> tuple[ProgramReport, list[Message]]:
        given = {name: str(self._configuration[name]) for name in _DISCOVERY_SETTINGS if name in self._configuration}
        # The file has the names of an enum's values in camel case.
        settings = {name: re.sub(r"\b\w", lambda first: first[0].upper(), value) for name, value in given.items()}
        with scratch.folder() as folder:
            log = folder / "messages.jsonl"
            log.touch()
            test, name = (case.serialization, case.name) if case else (None, None)
            request = {"version": self._built.xunit, "test": test, "messages": str(log), "configuration": settings}
            entry = EntryPoint("Testing.XunitRunner", json.dumps(request))
            report = run(Job(self._built, entry, name, options=options, directory=self._folder))
            # A crash may cut the last line short.
            return report, [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]


def _configuration(assembly: Path) -> dict[str, Any]:
    for path in (assembly.with_suffix(".xunit.runner.json"), assembly.with_name("xunit.runner.json")):
        with suppress(FileNotFoundError):
            try:
                return dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError):
                # xunit goes on without a file that it cannot read. What it asked for is unknown, so be careful.
                return {"parallelizeTestCollections": False}
    return {}


def _listing_failure(message: Message) -> str | None:
    if "ExceptionTypes" in message:
        return f"{message['ExceptionTypes'][0]}: {message['Messages'][0]}"
    said: str = message.get("Message") or ""
    return " ".join(said.splitlines()[:2]) if said.startswith("Exception during discovery") else None


def _properties(message: Message) -> Properties:
    properties: dict[str, list[str]] = {}
    for name, values in (message.get("Traits") or {}).items():
        properties.setdefault(name.lower(), []).extend(values)
    qualified = f"{message['TestClassName']}.{message['TestMethodName']}"
    return properties | {"fullyqualifiedname": [qualified], "displayname": [message["TestCaseDisplayName"]]}
