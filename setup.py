"""Adds the C++ libraries and the .NET host to the wheel. The rest is in pyproject.toml."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.errors import ExecError

ROOT = Path(__file__).parent.absolute()

# Also where this Python's environment keeps its programs, since it may not be activated.
TOOL_PATH = os.pathsep.join(
    [os.environ.get("PATH", os.defpath), f"{sys.prefix}/bin", f"{sys.base_prefix}/bin", f"{sys.base_prefix}/lib/dotnet"]
)


def find_tool(name: str, what: str) -> str:
    if found := shutil.which(name, path=TOOL_PATH):
        return found
    raise ExecError(f"Building sharpcheck needs {what}, and `{name}` is not on PATH. Install it, or use the wheel.")


def run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT, env=os.environ | {"PATH": TOOL_PATH}).returncode:
        raise ExecError(f"`{' '.join(map(str, command))}` failed. Its output is above.")


def build_host(folder: Path) -> None:
    dotnet = find_tool("dotnet", "the .NET 10 SDK")
    # A later SDK's analyzers must not be able to fail an install.
    settings = ["-c", "Release", "-r", "linux-x64", "-v", "q", "-p:RunAnalyzers=false", "--disable-build-servers"]
    run(dotnet, "build", "dotnet/SharpCheck.Host", "-o", folder, *settings)
    # Roslyn's translations come with the SDK's copy of it.
    for translation in {file.parent for file in folder.glob("*/*.resources.dll")}:
        shutil.rmtree(translation)


def build_libraries(folder: Path) -> None:
    # `pixi run package` has just built them.
    if ready := os.environ.get("SHARPCHECK_BUILT_LIBRARIES"):
        for name in ("libsharpcheck_devices.so", "libsharpcheck_pointers.so", "tensor_views.so"):
            shutil.copy(Path(ready) / name, folder)
        if (older := Path(ready) / "older").exists():
            shutil.copytree(older, folder / "older", dirs_exist_ok=True)
        return
    cmake = find_tool("cmake", "CMake 3.25 or later")
    generator = ["-G", "Ninja"] if shutil.which("ninja", path=TOOL_PATH) else []
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={folder}"]
    with tempfile.TemporaryDirectory(prefix="sharpcheck-") as scratch:
        run(cmake, "-S", ROOT, "-B", scratch, *generator, *settings, "--compile-no-warning-as-error")
        run(cmake, "--build", scratch, "--parallel")


class Build(build):
    def run(self) -> None:
        # What an earlier build left there would go into the wheel.
        shutil.rmtree(Path(self.build_lib) / "sharpcheck", ignore_errors=True)
        super().run()


class BuildBinaries(build_ext):
    def run(self) -> None:
        packages = ROOT / "python" if self.editable_mode else Path(self.build_lib).absolute()
        built = packages / "sharpcheck" / "_built"
        build_host(built / "host")
        build_libraries(built)


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    distclass=BinaryDistribution,
    cmdclass={"build": Build, "build_ext": BuildBinaries},
    options={"bdist_wheel": {"py_limited_api": "cp312"}},
)
