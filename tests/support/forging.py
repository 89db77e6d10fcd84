"""Writes traces by hand, as a stranger could, with sound checksums."""

import json
import zipfile

import safetensors
import torch

from sharpcheck.capture.trace import archive
from support.paths import CASES

RECORDED = CASES / "traces"
EVERYTHING = RECORDED / "everything-format-1.trace"
FOUND_IN = {
    "stale-grads": [("SC1002", 13)],
    "replica-init": [("SC1020", 9)],
    "sharded-embedding": [("SC1026", 45)],
}
"""What the live runs found, from which the traces of these samples' broken.cs come."""
MANIFEST = {"program": "forged.cs", "devices": {"kind": "virtual", "count": 8}}
END = {"event": "end", "exit_code": 0}


def read(path):
    """The manifest, the events and the blobs."""
    with zipfile.ZipFile(path) as opened:
        shards = [safetensors.deserialize(opened.read(name)) for name in opened.namelist() if name.startswith("data/")]
        blobs = {int(key): bytes(entry["data"]) for shard in shards for key, entry in shard}
        events = [json.loads(line) for line in opened.read("events.jsonl").splitlines()]
        return json.loads(opened.read("trace.json")), events, [blobs[number] for number in range(len(blobs))]


def write(path, events, blobs=(), manifest=MANIFEST):
    """An event may be given as its text."""
    lines = [(each if isinstance(each, str) else json.dumps(each)).encode() + b"\n" for each in events]
    with path.open("wb") as file:
        archive.write(file, manifest, lines, blobs)
    return path


class Forgery:
    """Each call is on a line of its own, from 1."""

    def __init__(self):
        self.events, self.blobs = [], []
        self._last_id = 0

    def store(self, data):
        self.blobs.append(bytes(data))
        return len(self.blobs) - 1

    def tensor(self, *values):
        self._last_id += 1
        data = self.store(torch.tensor(values, dtype=torch.float32).numpy().tobytes())
        layout = {"dtype": "float32", "device": "cpu", "shape": [len(values)], "strides": [1], "data": data}
        return {"$": "tensor", "id": self._last_id, "storage": self._last_id, "leaf": True} | layout

    def object(self):
        self._last_id += 1
        return {"$": "object", "id": self._last_id, "type": "Thing", "library": True}

    def call(self, member, arguments, result=None, *, on=None, **returned):
        owner, name = (member[:-6], ".ctor") if member.endswith("..ctor") else member.rsplit(".", 1)
        number = len(self.events) // 2 + 1
        site = {"file": "forged.cs", "line": number, "column": 1, "type": f"TorchSharp.{owner}", "name": name}
        site |= {"kind": "static" if on is None else "virtual", "returns": "Object"}
        site["parameters"] = [{"name": each, "type": "Object", "omitted": False} for each in arguments]
        common = {"call": number, "thread": 1, "arguments": [*([] if on is None else [on]), *arguments.values()]}
        self.events += [{"event": "call", "site": site} | common, {"event": "return", "result": result} | common]
        self.events[-1] |= returned
        return result

    def write(self, path):
        return write(path, [*self.events, END], self.blobs)
