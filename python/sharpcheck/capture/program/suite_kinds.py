"""Tells a test suite from a program."""

from pathlib import Path

from sharpcheck.capture.program.assembly import AssemblyInfo
from sharpcheck.capture.program.dependencies import dependencies_of
from sharpcheck.model.errors import UsageError

_UNSUPPORTED = {
    "nunit.framework": "NUnit",
    "Microsoft.VisualStudio.TestPlatform.TestFramework": "MSTest",
    "MSTest.TestFramework": "MSTest",
    "TUnit.Core": "TUnit",
}
_TEST_HOSTS = ("testhost", "Microsoft.Testing.Platform")


def xunit_version(dll: Path, info: AssemblyInfo) -> int | None:
    """None for a program, which may well use a test framework's assertions. Other frameworks' suites are refused."""
    present = dependencies_of(dll).managed
    is_hosted = not info.has_entry_point or any(name in present for name in _TEST_HOSTS)
    if "xunit.v3.runner.inproc.console" in present and info.has_entry_point:
        return 3
    if "xunit.execution.dotnet" in present and (is_hosted or "xunit.core" in info.references):
        return 2
    for reference, framework in _UNSUPPORTED.items():
        if is_hosted and reference in info.references:
            raise UsageError(
                f"this is a suite for {framework}, and only xunit's are run unedited. Put the code to check in "
                "`Oracle.Compare(() => ...)`, from the NuGet package SharpCheck, and run `dotnet test`."
            )
    return None
