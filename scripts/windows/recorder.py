"""Records programs with the Windows recorder under Wine, and holds each replay to what Linux finds live.

Give folders of programs, or else those of tests/cases are taken. Programs that need a GPU are passed over.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import wine

import sharpcheck
from sharpcheck.model.report import ProgramReport

CASES = [wine.ROOT / "tests/cases" / name for name in ("differs", "agrees")]


def main(folders: list[Path]) -> int:
    recorder, packages, same, unlike = _recorder(), wine.packages_with_libtorch(), 0, 0
    for program in (path for folder in folders for path in sorted(folder.absolute().glob("*.cs"))):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            # As Visual Studio saves it, in a folder whose name must survive.
            copy = Path("My Models", program.name)
            copy.parent.mkdir()
            copy.write_text(program.read_text(encoding="utf-8-sig"), encoding="utf-8-sig", newline="\r\n")
            live = sharpcheck.compare(copy, devices=0, timeout=600)
            if any("cuda" in problem.message.lower() for problem in live.problems):
                continue
            given = (str(copy).replace("/", "\\"), "--trace", "run.trace")
            recording = wine.run(*recorder, *given, folder=Path(folder), NUGET_PACKAGES=wine.path_of(packages))
            replayed = sharpcheck.replay_trace("run.trace")
        if _essence(live) == _essence(replayed):
            same += 1
        else:
            unlike += 1
            print(f"{program}\n{recording.stdout[-1000:]}\nOn Linux:\n{live}\nFrom Windows:\n{replayed}\n", flush=True)
    print(f"{same} of {same + unlike} programs give the same verdict and findings from Windows as on Linux.")
    return int(unlike > 0 or same == 0)


def _recorder() -> list[Path]:
    built = wine.FOLDER / "recorder"
    shutil.rmtree(built, ignore_errors=True)
    publish = ["dotnet", "publish", "dotnet/SharpCheck.Record", "--output", built, "-v", "q", "--disable-build-servers"]
    subprocess.run(publish, cwd=wine.ROOT, check=True)
    return [wine.installed("dotnet", "dotnet-sdk=10.0") / "dotnet/dotnet.exe", built / "SharpCheck.Record.dll"]


def _essence(report: ProgramReport) -> object:
    findings = [
        (each.code, each.file, each.line, each.cause_line, each.occurrences, each.known) for each in report.findings
    ]
    return report.verdict, findings, [(each.file, each.line) for each in report.problems], report.calls


if __name__ == "__main__":
    sys.exit(main([Path(each) for each in sys.argv[1:]] or CASES))
