import itertools

import pytest

import sharpcheck
from sharpcheck import devices

# Before any test module imports torch.
devices.install(8)

USINGS = (
    "using TorchSharp; using TorchSharp.Modules; using static TorchSharp.torch; using static TorchSharp.torch.nn; "
    "using F = TorchSharp.torch.nn.functional;"
)


@pytest.fixture
def write(tmp_path):
    """Saves C# as a program. The usings go on its first line, so a string that opens with a newline starts at 2."""
    numbers = itertools.count()

    def write_program(body):
        path = tmp_path / f"program{next(numbers)}.cs"
        path.write_text(USINGS + body)
        return path

    return write_program


@pytest.fixture
def compare(write):
    return lambda body, **options: sharpcheck.compare(write(body), **{"timeout": 180} | options)
