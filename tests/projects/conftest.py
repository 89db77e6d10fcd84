import shutil
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "cases" / "projects"


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A copy of the projects, and a cache for their builds, which the tests share."""
    root = tmp_path_factory.mktemp("projects")
    return Path(shutil.copytree(CASES, root / "my model, v2")), root / "cache"


@pytest.fixture(autouse=True)
def root(checkout, monkeypatch):
    folder, cache = checkout
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def built(checkout):
    """The assembly of a project, which is built once."""
    from sharpcheck.program import project

    folder, cache = checkout
    known = {}

    def assembly_of(name):
        if name not in known:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("XDG_CACHE_HOME", str(cache))
                known[name] = project.build(project.project_in(folder / name))
        return known[name]

    return assembly_of
