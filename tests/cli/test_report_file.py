"""`--output` is replaced whole, or not at all."""

import resource
import subprocess
import sys

SHOW = (
    "from sharpcheck.cli.printing import Printer; from sharpcheck.model.report import ProgramReport, Verdict;"
    "Printer('json', 'report.json').show([ProgramReport('a.cs', Verdict.AGREES)])"
)


def test_a_report_that_fails_halfway_leaves_the_old_one(tmp_path):
    (tmp_path / "report.json").write_text("the old report")
    done = subprocess.run(
        [sys.executable, "-B", "-c", SHOW],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
        capture_output=True,
        text=True,
        check=False,
    )

    assert "could not be written: File too large" in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.json", "the old report")]
