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
    subprocess.run(["c++", "-shared", "-fPIC", "a.cpp", "-o", "a.so"], cwd=folder, check=True)
    command = [sys.executable, "-c", LOAD, libraries.__file__, str(folder / "a.so")]
    return subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(SYSTEMS)}, capture_output=True, text=True)


def test_a_library_that_only_includes_iostream_loads(tmp_path):
    done = load(tmp_path, 'std::ios_base::Init streams; std::cout << "hello" << std::endl;')
    assert (done.stdout, done.stderr) == ("True\nhello\n", "")


def test_a_library_that_needs_more_is_not_loaded(tmp_path):
    added_with_the_mark = "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE11_S_allocateERS3_m"
    done = load(tmp_path, f'asm("call {added_with_the_mark}@PLT");')
    assert done.stdout == "" and "`GLIBCXX_3.4.32' not found" in done.stderr
