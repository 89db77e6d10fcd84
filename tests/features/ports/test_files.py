"""The original runs on the port's weights, so none of the user's files is its to change."""

import ctypes
import os
from pathlib import Path

FILES = ["model.pt", "model.safetensors", "array.npy", "log.txt", "linked.txt", "packed.gz", "best.txt", "old.txt"]
FILES += ["kept.txt", "runs/first/loss.txt"]
HAS_LANDLOCK = ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1) > 0


def state_of(folder):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_both_programs_read_piped_input(against):
    reading, writing = os.pipe()
    os.write(writing, b"2\n")
    os.close(writing)
    saved = os.dup(0)
    os.dup2(reading, 0)
    try:
        port = {"step = 0; step < 3": "step = int.Parse(Console.ReadLine()); step < 3"}
        report = against("autoencoder", port, {"range(3)": "range(int(input()), 3)"}, map=["centre=mean"])
    finally:
        os.dup2(saved, 0)
        os.close(saved)
        os.close(reading)

    assert (report.verdict, report.port.steps) == ("agrees", 1), str(report)


def test_an_original_reads_what_it_wrote_and_changes_nothing(against, tmp_path, monkeypatch):
    folder = tmp_path / "work"
    for path in (folder / name for name in FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    (folder / "link.txt").symlink_to("linked.txt")
    before = state_of(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COMMAND", "echo lost > kept.txt; rm log.txt" if HAS_LANDLOCK else "")
    writer = (Path(__file__).parent / "programs" / "writer.py").read_text()

    report = against("autoencoder", None, {"model = ": f"{writer}\nmodel = "}, map=["centre=mean"])

    assert (report.verdict, report.port.steps) == ("agrees", 3), str(report)
    assert state_of(folder) == before
