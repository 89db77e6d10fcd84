"""Which changes to files --watch notices."""

import queue
import shutil

import pytest

from sharpcheck.cli.watching import watching
from sharpcheck.system import interruption


@pytest.fixture
def folder(tmp_path):
    for name in ("app/App.csproj", "app/src/a.cs", "app/obj/a.cs", "out/a.dll", "spare/b.cs", "a.cs", "new"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    (tmp_path / "link.cs").symlink_to("spare/b.cs")
    yield tmp_path
    interruption.withdraw(interruption.BY_EDIT)


@pytest.mark.parametrize(
    ("watched", "change"),
    [
        ("a.cs", lambda at: (at / "a.cs").write_text("new")),
        ("a.cs", lambda at: (at / "new").replace(at / "a.cs")),
        ("link.cs", lambda at: (at / "spare/b.cs").write_text("new")),
        ("out/a.dll", lambda at: shutil.rmtree(at / "out")),
        ("absent/a.dll", lambda at: (at / "out").rename(at / "absent")),
        ("app", lambda at: (at / "app/src/a.cs").unlink()),
        ("app/App.csproj", lambda at: (at / "app/src/b.cs").write_text("new")),
        ("app/App.csproj", lambda at: (at / "spare").rename(at / "app/more")),
    ],
)
def test_a_change_stops_the_run(folder, watched, change):
    with watching([folder / watched], changes := queue.SimpleQueue()):
        assert changes.empty()
        change(folder)
        changes.get(timeout=30)

    assert interruption.reason() == interruption.BY_EDIT


def test_what_builds_and_programs_write_is_no_change(folder):
    with watching([folder / "app", folder / "a.cs"], changes := queue.SimpleQueue()):
        (folder / "app/logs").mkdir()
        for name in ("app/obj/a.cs", "app/logs/loss.txt", "other.cs"):
            (folder / name).write_text((folder / "a.cs").read_text())
        with pytest.raises(queue.Empty):
            changes.get(timeout=0.3)
