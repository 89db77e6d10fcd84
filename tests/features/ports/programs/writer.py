"""Changes the files around it in every usual way, and asserts that it sees its changes."""

# ruff: noqa: PTH101, PTH103, PTH104, PTH105, PTH107, PTH109, PTH110, PTH123, PTH207
import contextlib
import glob
import gzip
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import numpy
import torch
from safetensors.torch import load_file, save_file

value = torch.arange(3.0)
torch.save(value, "model.pt")
save_file({"value": value}, "model.safetensors")
numpy.save("array.npy", value.numpy())
assert torch.load("model.pt").equal(value) and torch.load("model.pt", mmap=True).equal(value)
assert load_file("model.safetensors")["value"].equal(value) and numpy.load("array.npy")[2] == 2

with open("log.txt", "a") as log:
    log.write(" and more")
assert (log.name, Path("log.txt").read_text()) == ("log.txt", "mine and more")
Path("link.txt").write_text("through a link")
assert Path("linked.txt").read_text() == "through a link"
with gzip.open("packed.gz", "wt") as packed:
    packed.write("packed")
with contextlib.closing(sqlite3.connect("runs.db")) as database:
    database.execute("create table runs (loss)")

with tempfile.NamedTemporaryFile("w", delete=False) as temporary:
    temporary.write("best")
os.replace(temporary.name, "best.txt")
os.remove("old.txt")
os.chmod("kept.txt", 0o400)
assert Path("best.txt").read_text() == "best" and not os.path.exists("old.txt")

shutil.copytree("runs", "backup")
os.rename("runs", "moved")
shutil.rmtree("backup")
os.makedirs("runs/second")
assert sorted(glob.glob("*/*")) == ["moved/first", "runs/second"] and Path("moved/first/loss.txt").read_text() == "mine"
os.chdir("runs/second")
torch.save(value, "../../linked.txt")
assert os.getcwd().endswith("runs/second") and torch.load("../../link.txt").equal(value)
os.chdir("../..")
subprocess.run(["sh", "-c", os.environ["COMMAND"]], check=False)
