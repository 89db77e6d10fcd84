"""Has a worker list a suite's tests, or run one, and reads what the test framework says there."""

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.capture.program.suite_filters import Properties
from sharpcheck.features.suites import configuration, run_settings
from sharpcheck.model.options import Options
from sharpcheck.model.report import ProgramReport
from sharpcheck.runner.feature import RunJob
from sharpcheck.runner.worker.job import Job
from sharpcheck.system import scratch

Message: TypeAlias = dict[str, Any]
"""In the form that xunit v3 has, whichever the framework is."""

_FRAMEWORKS = {
    "xunit2": ("xunit", "a [Fact] or a [Theory] in a public class"),
    "xunit3": ("xunit", "a [Fact] or a [Theory] in a public class"),
    "nunit": ("NUnit", "a public method with [Test] or [TestCase]"),
    "mstest": ("MSTest", "a [TestMethod] in a public [TestClass]"),
}


@dataclass(frozen=True)
class Case:
    """A test, a row of its data, or all of those rows if the framework cannot serialize them."""

    name: str
    """Unlike the name that the framework shows, it is the only one in its suite."""
    collection: str
    skip_reason: str | None
    explicit_reason: str | None
    properties: Properties = field(compare=False, repr=False)
    serialization: str = field(repr=False)


class Suite:
    def __init__(self, built: Built, options: Options) -> None:
        assert built.assembly is not None and built.framework is not None
        self._built, self._options, self._folder = built, replace(options, output="capture"), built.assembly.parent
        self.framework_name, test = _FRAMEWORKS[built.framework]
        self.hint = f"A test is {test}."
        self.settings = run_settings.read(options.settings or built.run_settings)
        self._configuration = configuration.of(built.framework, built.assembly, self.settings)
        self.unlisted: list[str] = []
        """Why discovery has passed over some tests."""
        self.is_parallel = False

    def discover(self, run: RunJob) -> tuple[list[Case], ProgramReport]:
        """On the devices that the tests will have, since an attribute may skip a test for want of a GPU."""
        # A limit that suits one test may be too short for listing thousands.
        limit = self._options.timeout and max(self._options.timeout, 120)
        report, messages = self._ask(
            None, run, replace(self._options, timeout=limit, steps=None, ranks=None, trace=None)
        )
        wishes = {self._configuration.is_parallel, *(each["Wanted"] for each in messages if "Wanted" in each)}
        self.is_parallel = True in wishes and False not in wishes
        self.unlisted = [reason for reason in map(_listing_failure, messages) if reason]
        found = [each for each in messages if each["$type"] == "test-case-discovered"]
        found.sort(key=lambda each: (each["TestClassName"], each["TestMethodName"]))
        cases: dict[str, Case] = {}
        for message in found:
            name = shown = message["TestCaseDisplayName"]
            repeat = 1
            while name in cases:
                name = f"{shown} [{(repeat := repeat + 1)}]"
            # There a skip may depend on a condition that is evaluated when the test is run.
            skip_reason = None if self._built.framework == "xunit3" else message.get("SkipReason") or None
            cases[name] = Case(
                name,
                message["TestCollectionUniqueID"],
                skip_reason,
                message.get("ExplicitReason"),
                _properties(message),
                message["Serialization"],
            )
        return list(cases.values()), report

    def execute(self, case: Case, run: RunJob) -> tuple[ProgramReport, list[Message]]:
        return self._ask(case, run, self._options)

    def _ask(self, case: Case | None, run: RunJob, options: Options) -> tuple[ProgramReport, list[Message]]:
        with scratch.folder() as folder:
            log = folder / "messages.jsonl"
            log.touch()
            test, name = (case.serialization, case.name) if case else (None, None)
            request = {
                "framework": self._built.framework,
                "test": test,
                "messages": str(log),
                "configuration": self._configuration.values,
                "parameters": self.settings.parameters,
                "run_settings": self.settings.for_adapter(results=folder),
            }
            entry = EntryPoint("Testing.SuiteRunner", json.dumps(request))
            environment = {**os.environ, **self.settings.environment}
            report = run(
                Job(self._built, entry, name, options=options, directory=self._folder, environment=environment)
            )
            # A crash may cut the last line short.
            return report, [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]


def _listing_failure(message: Message) -> str | None:
    if "ExceptionTypes" in message:
        return ": ".join(filter(None, (message["ExceptionTypes"][0], message["Messages"][0])))
    said: str = message.get("Message") or ""
    return " ".join(said.splitlines()[:2]) if said.startswith("Exception during discovery") else None


def _properties(message: Message) -> Properties:
    properties: dict[str, list[str]] = {}
    for name, values in (message.get("Traits") or {}).items():
        properties.setdefault(name.lower(), []).extend(values)
    # NUnit's own full name has the arguments too.
    properties.setdefault("fullyqualifiedname", [f"{message['TestClassName']}.{message['TestMethodName']}"])
    return properties | {"displayname": [message["TestCaseDisplayName"]]}
