"""Builds the virtual GPUs for each older libtorch that pixi.toml, beside this file, has installed."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent.absolute()
ROOT = HERE.parents[1]

# The name of the build, the environment with its headers, and its compiler flags.
BUILDS = [
    ("2.1", "v2-1", ""),
    # NuGet's libtorch 2.1 has the std::string of before C++11. conda-forge's has today's, as do all later ones.
    ("2.1-pre-cxx11", "v2-1", "-D_GLIBCXX_USE_CXX11_ABI=0"),
    ("2.5", "v2-5", ""),
    ("2.7", "v2-7", ""),
]


def build(name: str, environment: str, flags: str) -> None:
    scratch = ROOT / "build/older" / name
    settings = [
        f"-DPython_EXECUTABLE={HERE}/.pixi/envs/{environment}/bin/python",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={ROOT}/python/sharpcheck/_built/older/{name}",
        f"-DCMAKE_CXX_FLAGS={flags}",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", scratch, "-G", "Ninja", "--log-level=WARNING", *settings], check=True)
    subprocess.run(["cmake", "--build", scratch, "--target", "sharpcheck_devices"], check=True)


if __name__ == "__main__":
    for each in BUILDS:
        build(*each)
