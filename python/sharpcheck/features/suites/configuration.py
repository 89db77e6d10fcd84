"""What each test framework is told of a suite's settings."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sharpcheck.capture.program.built import TestFramework
from sharpcheck.features.suites.run_settings import RunSettings
from sharpcheck.model.errors import UsageError

_XUNIT_DISCOVERY = ("preEnumerateTheories", "methodDisplay", "methodDisplayOptions")
_NUNIT = ("DefaultTimeout", "DefaultTestNamePattern", "MapWarningTo", "RandomSeed")
_ONE_AT_A_TIME = {
    ("DisableParallelization", "true"),
    ("ParallelizeTestCollections", "false"),
    ("MaxParallelThreads", "1"),
    ("NumberOfTestWorkers", "0"),
    ("NumberOfTestWorkers", "1"),
    ("Workers", "1"),
}


@dataclass(frozen=True)
class Configuration:
    values: dict[str, str]
    is_parallel: bool | None
    """None leaves it to the suite's attributes."""


def of(framework: TestFramework, assembly: Path, settings: RunSettings) -> Configuration:
    values: dict[str, str] = {}
    is_parallel: bool | None
    if framework == "nunit":
        section = settings.section("NUnit")
        if section.get("Where"):
            raise UsageError(f"{settings.path} chooses tests with NUnit's <Where>. Write that as a <TestCaseFilter>.")
        values, is_parallel = {name: section[name] for name in _NUNIT if section.get(name)}, None
    elif framework == "mstest":
        section = settings.section("MSTest/Parallelize", "MSTestV2/Parallelize")
        is_parallel = True if section else None
    else:
        section, file = settings.section("xUnit"), _xunit_file(assembly)
        # The file has the names of an enum's values in camel case.
        given = (name for name in _XUNIT_DISCOVERY if name in file)
        values = {name: re.sub(r"\b\w", lambda first: first[0].upper(), str(file[name])) for name in given}
        is_parallel = file.get("parallelizeTestCollections") is not False
        is_parallel &= file.get("maxParallelThreads") != 1 and file.get("parallelMode") != "none"
    section |= settings.section("RunConfiguration")
    is_forbidden = any((name, value.lower()) in _ONE_AT_A_TIME for name, value in section.items())
    return Configuration(values, False if is_forbidden else is_parallel)


def _xunit_file(assembly: Path) -> dict[str, Any]:
    for path in (assembly.with_suffix(".xunit.runner.json"), assembly.with_name("xunit.runner.json")):
        with suppress(FileNotFoundError):
            try:
                return dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError):
                # xunit goes on without a file that it cannot read. What it asked for is unknown, so be careful.
                return {"parallelizeTestCollections": False}
    return {}
