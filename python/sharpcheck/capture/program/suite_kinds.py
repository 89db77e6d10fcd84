"""Tells a test suite from a program."""

from pathlib import Path

from sharpcheck.capture.program.assembly import AssemblyInfo
from sharpcheck.capture.program.built import TestFramework
from sharpcheck.capture.program.dependencies import dependencies_of
from sharpcheck.model.errors import UsageError

_TEST_HOSTS = ("testhost", "Microsoft.Testing.Platform")
# Their names changed with version 4.
_MSTEST = {"MSTest.TestFramework", "Microsoft.VisualStudio.TestPlatform.TestFramework"}
_MSTEST_ADAPTERS = {"MSTest.TestAdapter", "Microsoft.VisualStudio.TestPlatform.MSTest.TestAdapter"}


def framework_of(dll: Path, info: AssemblyInfo) -> TestFramework | None:
    """None for a program, which may well use a test framework's assertions. A suite that cannot be run is refused."""
    present = dependencies_of(dll).managed
    is_hosted = not info.has_entry_point or any(name in present for name in _TEST_HOSTS)
    if "xunit.v3.runner.inproc.console" in present and info.has_entry_point:
        return "xunit3"
    if "xunit.core" in info.references and "xunit.execution.dotnet" in present:
        return "xunit2"
    if (is_hosted or "nunitlite" in present) and "nunit.framework" in info.references:
        return "nunit"
    if not is_hosted:
        return None
    if _MSTEST.intersection(info.references):
        if _MSTEST_ADAPTERS.isdisjoint(present):
            raise UsageError("MSTest runs tests through its adapter. Reference the package MSTest.TestAdapter too.")
        return "mstest"
    if "TUnit.Core" in info.references:
        raise UsageError(
            "this is a suite for TUnit, and only those for xunit, NUnit and MSTest are run unedited. Put the code to "
            "check in `Oracle.Compare(() => ...)`, from the NuGet package SharpCheck, and run `dotnet test`."
        )
    # Its tests may all be inherited from another assembly.
    if "xunit.execution.dotnet" in present:
        return "xunit2"
    if "nunit.framework" in present and "NUnit3.TestAdapter" in present:
        return "nunit"
    return None if _MSTEST_ADAPTERS.isdisjoint(present) else "mstest"
