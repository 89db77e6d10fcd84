"""Installation, which happens once in a process."""

import ctypes
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import sharpcheck
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import MOST_DEVICES
from sharpcheck.system import devices


def run_python(source: str, cwd: Path | None = None) -> str:
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=120, cwd=cwd
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_same_count_again_changes_nothing():
    generators = torch.cuda.default_generators
    devices.install(8)
    assert devices.installed_count() == 8
    assert torch.cuda.default_generators is generators


def test_another_count_is_refused():
    with pytest.raises(UsageError, match="already has 8"):
        devices.install(2)


@pytest.mark.parametrize("count", [-1, MOST_DEVICES + 1, 1.5, "2", True])
def test_a_bad_count_is_refused(count):
    with pytest.raises(UsageError, match=f"from 0 to {MOST_DEVICES}"):
        devices.install(count)


def test_torch_must_not_be_imported_first():
    output = run_python("""
        import sys
        from sharpcheck.system import devices; from sharpcheck.model import errors
        print("torch" in sys.modules, devices.installed_count())
        import torch
        try:
            devices.install(2)
        except errors.UsageError as error:
            print(error)
    """)
    assert output.startswith("False None\ntorch is already imported")


def test_a_missing_library_says_how_to_build_it(tmp_path):
    package = Path(sharpcheck.__file__).parent
    shutil.copytree(package, tmp_path / "sharpcheck", ignore=shutil.ignore_patterns("_built", "__pycache__"))
    source = """
        from sharpcheck.system import devices; from sharpcheck.model import errors
        try:
            devices.install(2)
        except errors.InstallationError as error:
            print(error)
    """
    assert "`pixi run build`" in run_python(source, cwd=tmp_path)


def test_another_torch_is_refused_before_it_is_loaded(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/version.py").write_text("__version__ = '2.9.0+cu128'")
    source = """
        from sharpcheck.system import devices; from sharpcheck.model import errors
        try:
            devices.install(2)
        except errors.InstallationError as error:
            print(error)
    """
    output = run_python(source, cwd=tmp_path)
    assert "built for libtorch 2.10.0, and Python has 2.9.0+cu128. Run `pip install torch==2.10.0`" in output


def test_zero_gpus():
    output = run_python("""
        from sharpcheck.system import devices
        devices.install(0)
        import torch
        torch.manual_seed(1)
        x = torch.ones(2, requires_grad=True)
        x.sum().backward()
        print(devices.installed_count(), torch.cuda.is_available(), torch.cuda.device_count(), x.grad.tolist())
        try:
            x.cuda()
        except RuntimeError as error:
            print(error)
    """)
    assert output == "0 False 0 [1.0, 1.0]\nNo CUDA GPUs are available\n"


def test_kernels_that_torch_has_for_cuda_are_overridden():
    """A CUDA build registers its kernels during `import torch`. This registers some at that same point."""
    output = run_python("""
        import warnings
        from sharpcheck.model.options import MOST_DEVICES
        from sharpcheck.system import devices
        from sharpcheck.system.devices._library import Library
        library = Library()
        library.announce(MOST_DEVICES)
        import torch

        def needs_a_driver(*arguments, **options):
            raise SystemExit("a real kernel ran")

        warnings.simplefilter("ignore")  # A CUDA build warns that it has these kernels already.
        aten = torch.library.Library("aten", "IMPL")
        for op in "_foreach_neg", "_thnn_fused_gru_cell", "_masked_scale":
            aten.impl(op, needs_a_driver, "CUDA")
        aten.impl("_sparse_coo_tensor_with_dims", needs_a_driver, "SparseCUDA")
        library.take_over()
        from sharpcheck.system.devices import _torch_cuda
        _torch_cuda.patch(MOST_DEVICES, library)

        x = torch.ones(1, 1, device=MOST_DEVICES - 1)
        print(torch._foreach_neg([x])[0].item(), torch.nn.GRUCell(1, 1, device=x.device)(x).device)
        print(torch.empty(2, layout=torch.sparse_coo, device="cuda").device)
        try:
            torch._masked_scale(x, x.byte(), 2)
        except NotImplementedError as error:
            print(devices.is_unsupported(str(error)))
    """)
    assert output == "-1.0 cuda:63\ncuda:0\nTrue\n"


def test_libtorch_sees_the_gpus_as_torchsharp_asks():
    libtorch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))

    def call(symbol, result_type, *arguments):
        function = libtorch[f"_ZN5torch4cuda{symbol}"]
        function.restype = result_type
        return function(*arguments)

    assert call("12is_availableEv", ctypes.c_bool)
    assert not call("18cudnn_is_availableEv", ctypes.c_bool)
    assert call("12device_countEv", ctypes.c_int8) == 8
    call("11synchronizeEl", None, ctypes.c_int64(7))
    call("15manual_seed_allEm", None, ctypes.c_uint64(5))
    with torch.cuda.device(2):
        call("11manual_seedEm", None, ctypes.c_uint64(6))
    assert [generator.initial_seed() for generator in torch.cuda.default_generators] == [5, 5, 6, 5, 5, 5, 5, 5]
