import re
import subprocess

from support.paths import ROOT


def actionlint(workflow):
    return subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True, timeout=60)


def test_the_workflow_passes_actionlint():
    page = (ROOT / "docs" / "how-to" / "run-in-ci.md").read_text(encoding="utf-8")
    [workflow] = re.findall(r"^```yaml\n(.*?)^```", page, re.MULTILINE | re.DOTALL)

    checked = actionlint(workflow)

    assert (checked.returncode, checked.stdout) == (0, "")
    assert '"system" is not defined' in actionlint(workflow.replace("matrix.os", "matrix.system")).stdout
