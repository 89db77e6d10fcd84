"""Adds the .NET host to the wheel, and to the Linux one the C++ libraries. The rest is in pyproject.toml."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import ExecError

ROOT = Path(__file__).parent.absolute()

CAN_BE_NATIVE = sysconfig.get_platform() == "linux-x86_64" and sys.version_info >= (3, 12)
IS_PURE = bool(os.environ.get("SHARPCHECK_PURE")) or not CAN_BE_NATIVE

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
    settings = ["-c", "Release", "-v", "q", "-p:RunAnalyzers=false", "--disable-build-servers"]
    run(dotnet, "build", "dotnet/SharpCheck.Host", "-o", folder, *settings, *([] if IS_PURE else ["-r", "linux-x64"]))
    # TorchSharp's native libraries for every system. A run takes those for its own from NuGet.
    shutil.rmtree(folder / "runtimes", ignore_errors=True)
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


def built_folder(command: build_py | build_ext) -> Path:
    return (ROOT / "python" if command.editable_mode else Path(command.build_lib).absolute()) / "sharpcheck" / "_built"


class BuildWithHost(build_py):
    def run(self) -> None:
        super().run()
        build_host(built_folder(self) / "host")


class BuildLibraries(build_ext):
    def run(self) -> None:
        build_libraries(built_folder(self))


class NativeDistribution(Distribution):
    """It can run the shared capture, and so needs what that does."""

    def has_ext_modules(self) -> bool:
        return True

    def parse_config_files(self, *arguments: object, **options: object) -> None:
        super().parse_config_files(*arguments, **options)
        needed = [*self.install_requires, *self.extras_require["shared"]]
        self.install_requires = self.metadata.install_requires = needed


setup(
    distclass=Distribution if IS_PURE else NativeDistribution,
    cmdclass={"build": Build, "build_py": BuildWithHost, "build_ext": BuildLibraries},
    options={} if IS_PURE else {"bdist_wheel": {"py_limited_api": "cp312"}},
)
