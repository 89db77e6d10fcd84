import itertools
import shutil
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import devices
from sharpcheck.capture.program import project
from support.paths import CASES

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


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A copy of the projects, and a cache for their builds, which the tests share."""
    root = tmp_path_factory.mktemp("projects")
    return Path(shutil.copytree(CASES / "projects", root / "my model, v2")), root / "cache"


@pytest.fixture
def root(checkout, monkeypatch):
    folder, cache = checkout
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def built(checkout):
    """The assembly of a project, which is built once."""
    folder, cache = checkout
    known = {}

    def assembly_of(name):
        if name not in known:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("XDG_CACHE_HOME", str(cache))
                known[name] = project.build(project.project_in(folder / name))
        return known[name]

    return assembly_of


@pytest.fixture(scope="session")
def api():
    from sharpcheck.features.coverage.members import read_api

    return read_api()
