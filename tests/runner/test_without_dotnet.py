"""A copy of the package with nothing built, in a process that cannot import pythonnet."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import sharpcheck
from support import forging


def test_replay_and_the_reference_need_neither_dotnet_nor_native_libraries(tmp_path):
    package = Path(sharpcheck.__file__).parent
    shutil.copytree(package, tmp_path / "sharpcheck", ignore=shutil.ignore_patterns("_built"))
    for name in ("pythonnet", "clr", "clr_loader"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('this must not be imported')")
    script = "import sharpcheck.reference, sharpcheck.cli; raise SystemExit(sharpcheck.cli.main())"
    command = [sys.executable, "-P", "-c", script, "replay", forging.EVERYTHING, "--format", "json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, timeout=300)

    assert done.returncode == 1, done.stderr
    [report] = json.loads(done.stdout)["programs"]
    assert report["devices"] == {"kind": "labels", "count": 2}
    assert [each["code"] for each in report["findings"]] == ["SC2009", "SC2001", "SC2002", "SC1008"]
