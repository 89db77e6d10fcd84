"""A Windows to test on: Wine, with programs from conda-forge in build/windows."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2].absolute()
FOLDER = ROOT / "build" / "windows"
# It has a link to the root folder, which tools that search the checkout would follow.
_PREFIX = Path.home() / ".cache" / "sharpcheck-wine"

# Wine's own runs no destructors as an exception passes, so libtorch would be left without autograd after one.
_CPP_RUNTIME = ("vcruntime140", "vcruntime140_1", "msvcp140")

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("DOTNET_ROOT", "PYTHON"))} | {
    "WINEPREFIX": str(_PREFIX),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": f"{','.join(_CPP_RUNTIME)}=n",
    # Intel's OpenMP asks about the processors in a way that Wine 8 cannot answer.
    "KMP_AFFINITY": "disabled",
    # Nor can it free the code that .NET has mapped twice.
    "DOTNET_EnableWriteXorExecute": "0",
}


def installed(name: str, *packages: str) -> Path:
    """A conda environment for Windows."""
    if not ((prefix := FOLDER / name) / "conda-meta").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        micromamba = ["micromamba"] if shutil.which("micromamba") else ["pixi", "exec", "micromamba"]
        settings = ["--platform", "win-64", "--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            [*micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *settings, *packages], check=True
        )
    return prefix


def packages_with_libtorch() -> Path:
    """NuGet's cache, which Wine shares. TorchSharp's package for the CPU brings the libtorch for Windows into it."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "fetch.cs").write_text("#:package TorchSharp-cpu@0.107.0\n#:property PublishAot=false\n")
        subprocess.run(["dotnet", "restore", "fetch.cs", "-v", "q"], cwd=folder, check=True)
    return Path(os.environ.get("NUGET_PACKAGES") or Path.home() / ".nuget/packages")


def path_of(path: Path) -> str:
    return "Z:" + str(path.absolute()).replace("/", "\\")


def run(*command: str | Path, folder: Path = ROOT, **variables: str) -> subprocess.CompletedProcess[str]:
    """Its standard error is in its output."""
    if not shutil.which("wine"):
        sys.exit("This needs Wine. On Debian: apt-get install wine wine64")
    if not _PREFIX.exists():
        _PREFIX.mkdir(parents=True, exist_ok=True)
        for setting_up in (["wineboot", "-i"], ["winecfg", "-v", "win10"]):
            subprocess.run(setting_up, env=ENVIRONMENT, stderr=subprocess.DEVNULL, check=True)
        for name in _CPP_RUNTIME:
            (system := _PREFIX / f"drive_c/windows/system32/{name}.dll").unlink()
            shutil.copy(installed("cpp", "vc14_runtime") / system.name, system)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = ENVIRONMENT | variables
    return subprocess.run(["wine", *command], cwd=folder, env=environment, errors="replace", timeout=300, **streams)
