"""Puts the wheels and the NuGet packages in dist/, or in the folder given. Run `pixi run build-native` first.

The Linux wheel also gets the virtual GPUs for older libtorches, if `pixi run build-older-devices` has built them.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1].absolute()

# TorchSharp's native library needs the glibc and libstdc++ of Ubuntu 22.04. A test holds ours to the same.
PLATFORM = "manylinux_2_35_x86_64"


def build_wheel(folder: Path, *settings: str, **variables: str) -> None:
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", "--quiet"]
    subprocess.run([*build, *settings, "--outdir", str(folder), str(ROOT)], env=os.environ | variables, check=True)


def package(folder: Path) -> None:
    build_wheel(folder, SHARPCHECK_PURE="1")
    platform = f"--config-setting=--build-option=--plat-name={PLATFORM}"
    build_wheel(folder, platform, SHARPCHECK_BUILT_LIBRARIES=str(ROOT / "python/sharpcheck/_built"))
    settings = ["-v", "q", "-p:RunAnalyzers=false", "--disable-build-servers", "--output", str(folder)]
    # The tool carries the wheels, for its `setup`.
    for project in ("SharpCheck", "SharpCheck.Record"):
        pack = ["dotnet", "pack", str(ROOT / "dotnet" / project), *settings]
        subprocess.run(pack, env=os.environ | {"SharpCheckWheels": str(folder)}, check=True)
    print(*sorted(file for file in folder.iterdir() if file.suffix in (".whl", ".nupkg")), sep="\n")


if __name__ == "__main__":
    package(Path(sys.argv[1]).absolute() if sys.argv[1:] else ROOT / "dist")
