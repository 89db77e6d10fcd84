"""Runs sharpcheck on Windows Python under Wine, as far as it goes without torch, which is not to be had there.

Arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import wine

PYTHON = "3.11"
PACKAGES = "numpy psutil filelock rich pygments markdown-it-py typing_extensions pytest pytest-xdist"
TESTS = [
    *(f"tests/system/test_{name}.py" for name in ("workers", "files", "streams")),
    "scripts/windows/test_without_torch.py",
]


def main(arguments: list[str]) -> int:
    python = wine.installed("python", f"python={PYTHON}", *PACKAGES.split())
    dotnet = wine.installed("dotnet", "dotnet-sdk=10.0") / "dotnet"
    # When they are installed from Linux, the packages that fit every system go where Linux has them.
    imports = [_pure_wheel_unpacked(), python / f"lib/python{PYTHON}/site-packages"]
    done = wine.run(
        python / "python.exe",
        *("-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-rs", *TESTS, *arguments),
        PYTHONPATH=";".join(map(wine.path_of, imports)),
        DOTNET_ROOT=wine.path_of(dotnet),
        NUGET_PACKAGES=wine.path_of(wine.packages_with_libtorch()),
        WINEPATH=wine.path_of(python / "Library/bin"),
        # numpy needs more of the C runtime than Wine has, and Python brings Microsoft's.
        WINEDLLOVERRIDES="ucrtbase=n,b",
    )
    print(done.stdout)
    return done.returncode


def _pure_wheel_unpacked() -> Path:
    shutil.rmtree(folder := wine.FOLDER / "wheel", ignore_errors=True)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", "--quiet"]
    subprocess.run([*build, "--outdir", folder, wine.ROOT], env=os.environ | {"SHARPCHECK_PURE": "1"}, check=True)
    shutil.unpack_archive(*folder.glob("*.whl"), folder, "zip")
    return folder


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
