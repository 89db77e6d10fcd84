"""Locks, temporary folders, whole writes, links and names."""

import os
from pathlib import Path

import pytest

from sharpcheck.capture.program import project_cache
from sharpcheck.features.ports.in_original.overlay import Overlay
from sharpcheck.system import atomic, links, processes, scratch
from sharpcheck.system.paths import Shortener
from support.children import SLEEPS, comes_true, python

HOLDS = "import sys, pathlib; from sharpcheck.system import processes, scratch\nwith "


def names_in(folder):
    return [each.name for each in folder.iterdir()]


def is_free(path):
    try:
        with processes.locked(path, wait=False):
            return True
    except OSError:
        return False


@pytest.mark.parametrize("name", ["", "file"])
def test_a_lock_is_held_until_its_process_is_killed(tmp_path, name):
    (tmp_path / "file").touch()
    holds = HOLDS + "processes.locked(pathlib.Path(sys.argv[1])):"
    with python(f"{holds} print(flush=True); {SLEEPS}", tmp_path / name) as holder:
        holder.stdout.readline()
        assert not is_free(tmp_path / name)
        holder.kill()

    assert comes_true(lambda: is_free(tmp_path / name))
    assert names_in(tmp_path) == ["file"]


def test_the_next_process_removes_the_folders_of_one_that_was_killed_and_no_others(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    settings = {"env": os.environ | {"TMPDIR": str(temporary)}, "cwd": tmp_path}
    makes = HOLDS + "scratch.folder(), scratch.hidden_in(pathlib.Path()):"
    with python(f"{makes} print(flush=True); {SLEEPS}", **settings) as first:
        first.stdout.readline()
        made = sorted(tmp_path.rglob("*"))
        assert python(f"{makes} pass", **settings).wait() == 0
        assert sorted(tmp_path.rglob("*")) == made and len(names_in(tmp_path)) == 2
        first.kill()
    assert python("from sharpcheck.system import scratch; scratch.root()", **settings).wait() == 0

    assert [each for each in tmp_path.rglob("*") if each.is_dir()] == [temporary]


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    atomic.write(path := tmp_path / "report", b"old\n")
    with pytest.raises(KeyError), atomic.replacing(path) as file:
        file.write(b"half")
        raise KeyError
    assert path.read_bytes() == b"old\n"
    atomic.write(path, b"new\n")

    assert (path.read_bytes(), names_in(tmp_path)) == (b"new\n", ["report"])


@pytest.fixture(params=[(), ("symlink_to",), ("symlink_to", "hardlink_to")], ids=["all", "hard links", "copies"])
def forbidden(request, monkeypatch):
    def refuse(*_):
        raise PermissionError

    for name in request.param:
        monkeypatch.setattr(Path, name, refuse)


def test_a_projects_files_show_in_the_cache_as_they_are_now(tmp_path, monkeypatch, forbidden):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "repository/app").mkdir(parents=True)
    for name in ("App.csproj", "edited", "removed", "../above"):
        (folder / name).write_text("old")
    mirror = project_cache.build_in_cache(folder / "App.csproj", "", lambda artifacts: artifacts)
    (mirror / "saved").write_text("by the program")
    atomic.write(folder / "edited", b"newer")
    (folder / "removed").unlink()
    project_cache.build_in_cache(folder / "App.csproj", "", lambda artifacts: artifacts)

    shown = {each.name: each.read_text() for each in (*mirror.iterdir(), mirror.parent / "above")}
    assert shown == {"App.csproj": "old", "edited": "newer", "saved": "by the program", "above": "old"}


def test_to_remove_a_link_leaves_its_target(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rows").write_text("kept")
    with scratch.folder() as folder:
        links.make(folder / "data", tmp_path / "data", is_needed=False)

    assert ((tmp_path / "data/rows").read_text(), folder.exists()) == ("kept", False)


def test_an_overlay_takes_every_change(tmp_path, monkeypatch):
    for name in ("users", "root", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "users")
    Path("weights").write_text("old")
    overlay = Overlay(tmp_path / "root", tmp_path / "temporary")
    copy = overlay.for_writing(overlay.name_of("../users/weights"))
    Path(copy).write_text(Path(copy).read_text() + " and new")
    assert overlay.name_of(copy) == str(Path("weights").resolve())
    overlay.move(overlay.name_of("weights"), overlay.name_of("moved"))

    assert overlay.entries(overlay.name_of(".")) == ["moved"]
    assert Path(overlay.find(overlay.name_of("moved"))).read_text() == "old and new"
    assert (names_in(Path()), Path("weights").read_text()) == (["weights"], "old")
    assert not overlay.for_writing(overlay.name_of(os.devnull)).startswith(overlay.root)


def test_what_is_shared_names_no_folder_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = f"{tmp_path / 'src' / 'Model.cs'} read {Path(*tmp_path.parts[:2], 'other', 'rows.csv')}"

    assert Shortener([]).within(text) == "src/Model.cs read .../rows.csv"
