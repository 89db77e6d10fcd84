"""The virtual GPUs in a program's own process, which has libtorch and TorchSharp's native library but no PyTorch."""

import subprocess
import sys
from pathlib import Path

import torch

from sharpcheck.capture.bridge.files import find_torchsharp
from sharpcheck.system import devices
from sharpcheck.system.devices import pointers

LIBTORCH = Path(torch.__file__).parent / "lib"

PROGRAM = """
import ctypes, pathlib, sys
from sharpcheck.system import devices, libraries
from sharpcheck.system.devices import pointers

folder, version, native = sys.argv[1:]
for name in "libtorch_cpu.so", "libtorch.so":
    ctypes.CDLL(f"{folder}/{name}")
gpus = ctypes.CDLL(devices.library_for(version, pathlib.Path(folder)))
gpus.sharpcheck_devices_install.restype = ctypes.c_char_p
for count in -1, 2, 2:
    print(gpus.sharpcheck_devices_install(count))
real = ctypes.CDLL(libraries.load_torchsharp(pathlib.Path(native)))
guard = ctypes.CDLL(pointers.library())
guard.sharpcheck_pointers_exit_at_touch(pointers.TOUCHED_EXIT_CODE)
guard.THSTensor_rand.restype = guard.THSTensor_data.restype = real.THSTensor_data.restype = ctypes.c_void_p

def draw_and_read(library, device_type, index):
    tensor = guard.THSTensor_rand(None, (ctypes.c_int64 * 1)(1), 1, 6, device_type, index, False)
    return ctypes.c_float.from_address(library.THSTensor_data(ctypes.c_void_p(tensor))).value

print(draw_and_read(real, 1, 1))
states = (ctypes.c_uint64 * 4)()
gpus.sharpcheck_devices_generators(states)
print(list(states))
print(0 <= draw_and_read(guard, 0, -1) < 1, "torch" in sys.modules, flush=True)
print(draw_and_read(guard, 1, 0))
"""


def test_it_draws_as_a_worker_does_and_ends_at_a_touch():
    command = [sys.executable, "-c", PROGRAM, LIBTORCH, torch.__version__, find_torchsharp(None).native]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    devices.seed_generators()
    drawn = torch.rand(1, device="cuda:1").item()
    states = torch.cat([each.get_state() for each in torch.cuda.default_generators[:2]]).view(torch.int64).tolist()
    assert states == [0x5EED_0000, 0, 0x5EED_0001, 4]
    assert done.stdout.splitlines() == [
        "b'The number of virtual GPUs must be from 0 to 127, not -1.'",
        "None",
        "b'This process already has virtual GPUs.'",
        str(drawn),
        str(states),
        "True False",
    ]
    assert (done.returncode, done.stderr) == (pointers.TOUCHED_EXIT_CODE, "")


def test_a_library_serves_one_series_of_libtorch():
    assert devices.library_for("2.10.0") == devices.library_for("2.10.3+cu128", LIBTORCH) is not None
    assert devices.library_for("2.1.0") != devices.library_for("2.10.0")
    assert devices.library_for("2.4.0") is None


def test_a_libtorch_with_another_abi_gets_no_library(tmp_path):
    renamed = (LIBTORCH / "libc10.so").read_bytes().replace(b"St7__cxx11", b"Ss")
    (tmp_path / "libc10.so").write_bytes(renamed)
    assert devices.library_for("2.10.0", tmp_path) is None
