import os
import subprocess
import sys
from pathlib import Path

import pytest

from sharpcheck.system import libraries

SYSTEMS = Path("/usr/lib/x86_64-linux-gnu/libstdc++.so.6")

pytestmark = pytest.mark.skipif(
    not SYSTEMS.exists() or b"GLIBCXX_3.4.32" in SYSTEMS.read_bytes(), reason="needs a system with an older libstdc++"
)

LOAD = """
import ctypes, pathlib, runpy, sys
library = pathlib.Path(sys.argv[2])
loaded = runpy.run_path(sys.argv[1])["load_torchsharp"](library)
print(loaded != library, flush=True)
ctypes.CDLL(loaded).greet()
"""


def load(folder, body):
    """Compiles a library with the environment's new GCC, and loads it with the system's libstdc++."""
    (folder / "a.cpp").write_text(f'#include <iostream>\nextern "C" void greet() {{ {body} }}')
    subprocess.run(["c++", "-std=c++23", "-shared", "-fPIC", "a.cpp", "-o", "a.so"], cwd=folder, check=True)
    command = [sys.executable, "-c", LOAD, libraries.__file__, str(folder / "a.so")]
    return subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(SYSTEMS)}, capture_output=True, text=True)


def test_a_library_that_only_includes_iostream_loads(tmp_path):
    done = load(tmp_path, 'std::ios_base::Init streams; std::cout << "hello" << std::endl;')
    assert (done.stdout, done.stderr) == ("True\nhello\n", "")


def test_a_library_that_needs_more_is_not_loaded(tmp_path):
    done = load(tmp_path, 'std::string text = "a"; text.replace(0, 1, text.c_str());')
    assert done.stdout == "" and "GLIBCXX_3.4.3" in done.stderr
