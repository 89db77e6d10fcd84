"""NUnit and MSTest, and the run settings of any suite."""

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from sharpcheck.features.suites import configuration, run_settings
from sharpcheck.model.errors import UsageError

pytestmark = [pytest.mark.xdist_group("projects"), pytest.mark.usefixtures("root")]


def by_name(reports):
    return {report.test.removeprefix("Suite."): report for report in reports}


def test_nunit_with_the_run_settings_that_its_project_names():
    tests = by_name(sharpcheck.compare_tests("WithNUnit"))

    assert {name: report.verdict.value for name, report in tests.items()} == {
        "Layers.Counts(2)": "agrees",
        "Layers.Counts(3)": "failed",
        "Layers.Counts(4)": "skipped",
        "Layers.Differs([1], type = Float32, device = cuda:0)": "differs",
        "Layers.Inherited": "agrees",
        "Layers.Long": "skipped",
        "Layers.Throws": "failed",
        "Layers.Unsure": "skipped",
        "Untidy<Int32>.Passes": "failed",
    }
    for name, parts in {
        "Layers.Counts(3)": ("WithNUnit/Tests.cs(33,", "the test failed: the size", "Output:\n  counting"),
        "Layers.Counts(4)": ("Not this row.",),
        "Layers.Long": ("It is explicit.",),
        "Layers.Throws": ("WithNUnit/Tests.cs(40,", "PyTorch throws too"),
        "Layers.Unsure": ("Who knows.",),
        "Untidy<Int32>.Passes": ("the test's cleanup threw IOException: cannot clean up",),
    }.items():
        assert all(part in tests[name].message for part in parts), tests[name].message


def test_an_explicit_test_runs_when_it_is_asked_for(built):
    [report] = sharpcheck.compare_tests(built("WithNUnit"), filter="Name=Long", capture="separate")

    assert (report.test, report.verdict, report.capture) == ("Suite.Layers.Long", Verdict.AGREES, "separate")


def test_mstest_with_run_settings_that_are_given(built):
    tests = by_name(sharpcheck.compare_tests(built("WithMSTest"), settings="tests.runsettings"))

    assert {name: report.verdict.value for name, report in tests.items()} == {
        "Layers.Counts (2)": "agrees",
        "Layers.Counts (too many)": "failed",
        "Layers.Differs": "differs",
        "Layers.Throws": "failed",
        "Layers.Waits": "skipped",
    }
    [finding] = tests["Layers.Differs"].findings
    assert (finding.code, finding.file, finding.line) == (Code("SC1003"), "WithMSTest/Tests.cs", 24)
    assert [frame.file for frame in finding.stack] == ["WithMSTest/Tests.cs"]
    assert tests["Layers.Counts (too many)"].message.startswith("WithMSTest/Tests.cs(19,")
    assert "PyTorch throws too" in tests["Layers.Throws"].message
    assert tests["Layers.Waits"].message == "Not today."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "cannot be read"),
        ("<RunSettings>\n<NUnit></RunSettings>", "not valid XML: mismatched tag: line 2"),
        ("<TestSettings />", "not <RunSettings>"),
        ("<RunSettings><NUnit><Where>cat == Fast</Where></NUnit></RunSettings>", "Write that as a <TestCaseFilter>"),
    ],
)
def test_run_settings_that_cannot_be_followed_are_refused(tmp_path, text, expected):
    path = tmp_path / ".runsettings"
    if text:
        path.write_text(text)
    with pytest.raises(UsageError, match=expected):
        configuration.of("nunit", tmp_path / "Tests.dll", run_settings.read(path))


@pytest.mark.parametrize(
    ("framework", "inside", "expected"),
    [
        ("xunit2", "", True),
        ("xunit3", "<xUnit><ParallelizeTestCollections>False</ParallelizeTestCollections></xUnit>", False),
        ("xunit2", "<RunConfiguration><DisableParallelization>true</DisableParallelization></RunConfiguration>", False),
        ("nunit", "", None),
        ("nunit", "<NUnit><NumberOfTestWorkers>0</NumberOfTestWorkers></NUnit>", False),
        ("mstest", "<MSTest><Parallelize><Workers>4</Workers></Parallelize></MSTest>", True),
    ],
)
def test_run_settings_decide_whether_tests_run_side_by_side(tmp_path, framework, inside, expected):
    (path := tmp_path / ".runsettings").write_text(f"<RunSettings>{inside}</RunSettings>", encoding="utf-16")

    assert configuration.of(framework, tmp_path / "Tests.dll", run_settings.read(path)).is_parallel is expected
