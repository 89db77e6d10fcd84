"""A trace that is truncated, damaged, too new or too large is refused, with a reason."""

import copy
import json
import os
import random
import struct
import zipfile
from pathlib import Path

import pytest

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.capture.trace import manifest
from sharpcheck.capture.trace.archive import Archive
from sharpcheck.capture.trace.decoding import read_records
from sharpcheck.capture.trace.format import MAX_JSON_BYTES, Malformed, TraceError
from support import forging
from support.forging import END, EVERYTHING, MANIFEST, Forgery


def refusal(path):
    report = sharpcheck.replay_trace(path, timeout=120)
    assert (report.verdict, report.exit_code, report.findings) == (Verdict.REFUSED, 2, ()), str(report)
    return report.message


def read_all(path):
    with Archive(Path(path)) as archive:
        manifest.heading(archive.manifest)
        archive.verify()
        return sum(1 for _ in read_records(archive))


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in ({"trace.json": json.dumps(MANIFEST | {"format": 1})} | members).items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.trace"


def test_what_is_no_trace(path, tmp_path):
    assert "No such file" in refusal(path)
    assert "is not a file" in refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "is not a file" in refusal(tmp_path / "pipe")
    for content in (b"", b"var x = ones(3);", b"PK\x05\x06" + bytes(18)):
        path.write_bytes(content)
        assert "is not a trace" in refusal(path)


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.9, 0.9999])
def test_a_truncated_trace(path, kept):
    whole = EVERYTHING.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    assert "is truncated" in refusal(path)


@pytest.mark.parametrize(("at", "member"), [(200, "trace.json"), (9000, "events.jsonl"), (-2000, "safetensors")])
def test_a_changed_bit(path, at, member):
    content = bytearray(EVERYTHING.read_bytes())
    content[at] ^= 4
    path.write_bytes(content)
    assert "is damaged" in (message := refusal(path))
    assert member in message or "events" in message


def test_a_newer_format(path):
    forging.write(path, ["anything"], manifest={"format": 3})
    assert "format 3, and this sharpcheck reads formats up to 2. Upgrade sharpcheck." in refusal(path)


def test_names_that_a_later_release_adds_are_ignored(path):
    described, events, blobs = forging.read(EVERYTHING)
    forging.write(path, [each | {"later": [1]} for each in events], blobs, described | {"later": {}})
    assert read_all(path) == len(events)


def test_damage_that_shows_only_midway_gives_no_findings(path):
    described, events, blobs = forging.read(EVERYTHING)
    assert "stop before the program's end" in refusal(forging.write(path, events[:-1], blobs, described))


def test_bombs(path):
    assert "expands beyond" in refusal(zipped(path, {"events.jsonl": b"{}\n" * (MAX_JSON_BYTES // 3 + 1)}))
    assert "no JSON object" in refusal(zipped(path, {"events.jsonl": b"\n" * 1_000_000}))
    assert "another method" in refusal(zipped(path, {"events.jsonl": ""}, zipfile.ZIP_BZIP2))
    assert "is compressed" in refusal(zipped(path, {"events.jsonl": "", "data/0.safetensors": bytes(1000)}))
    assert "over the limit of 64 MiB" in refusal(forging.write(path, ["{" + " " * MAX_JSON_BYTES + "}"]))

    content = bytearray(EVERYTHING.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 20, 1 << 30)
    path.write_bytes(content)
    assert "claim more bytes" in refusal(path)
    path.write_bytes(bytes(17 << 20) + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, 17 << 20, 0, 0))
    assert "its directory is over the limit" in refusal(path)


SPARSE = {
    "form": "sparse",
    "shape": [3],
    "indices": {"dtype": "int64", "device": "cpu", "shape": [1, 1], "strides": [1, 1], "data": 1},
    "values": {"dtype": "float64", "device": "cpu", "shape": [1], "strides": [1], "data": 0},
}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": [3]}, "of 12 bytes has a blob of 8"),
        ({"strides": [-1]}, "strides cannot be"),
        ({"strides": [1, 1]}, "differ in length"),
        ({"shape": [1] * 65}, "limit of 64 dimensions"),
        ({"shape": [2, 1 << 40], "strides": [1, 0]}, "limit of 64 GiB"),
        ({"data": 9}, "no blob 9"),
        ({"dtype": "load"}, "`dtype` cannot be 'load'"),
        ({"device": "xla:0"}, "a device that the format does not have"),
        ({"id": True}, "`id` cannot be True"),
        ({"$": "function"}, r"`\$` cannot be"),
        (SPARSE, "size is inconsistent with indices"),
        ({"grad": json.loads("[" * 101 + "]" * 101)}, "limit of 100 levels"),
    ],
)
def test_a_tensor_that_cannot_be(path, change, words):
    forgery = Forgery()
    forgery.call("torch.abs", {"input": forgery.tensor(1, 2) | change})
    forgery.store(struct.pack("<q", 1000))
    with pytest.raises(Malformed, match=f"in event 1, .*{words}"):
        read_all(forgery.write(path))


def test_events_that_cannot_be(path):
    forgery = Forgery()
    forgery.call("torch.abs", {"input": 1})
    call, returned = forgery.events
    for events, words in [
        ([returned, END], "call 1 is not at a point"),
        ([call, call, END], "begins twice"),
        ([call, returned | {"event": "exit"}, END], "not at a point"),
        ([call | {"arguments": []}, END], "do not fit"),
        ([call | {"site": 0}, END], "`site` must be"),
        ([END, END], "after the program's end"),
        ([call | {"call": at + 1, "parent": at} for at in range(102)], "levels of nesting"),
        (['{"a":' * 100_000], "nested too deeply"),
        (['{"event":"end","exit_code":NaN}'], "is not JSON"),
        (['{"event":"end","exit_code":' + "9" * 30 + "}"], "`exit_code` cannot be"),
    ]:
        with pytest.raises(Malformed, match=words):
            read_all(forging.write(path, events))


def test_fuzzed_bytes_are_refused_or_change_nothing(path):
    forgery, chance = Forgery(), random.Random(1)
    forgery.call("torch.abs", {"input": forgery.tensor(-1)}, forgery.tensor(1))
    whole, refused = forgery.write(path).read_bytes(), 0
    for _ in range(1500):
        content, at = bytearray(whole), chance.randrange(len(whole))
        content[at : at + chance.choice((0, 1, 1, 1, 4))] = chance.randbytes(chance.choice((0, 1, 1, 1, 4)))
        path.write_bytes(content)
        try:
            assert read_all(path) == 3
        except (TraceError, Malformed):
            refused += 1
    assert refused > 1000


ODD = (None, True, -1, 0, 3, 1 << 62, 1 << 70, 0.5, "", "cpu", "meta", "\ud800", [], [0], [[]], {}, {"$": "ellipsis"})


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


def mutate(document, chance):
    places = list(places_in(document))
    (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
    match chance.randrange(4):
        case 0:
            del holder[key]
        case 1:
            holder[key] = copy.deepcopy(other[other_key])
        case _:
            holder[key] = copy.deepcopy(chance.choice(ODD))


def test_fuzzed_events_are_refused_or_read(path):
    described, events, blobs = forging.read(EVERYTHING)
    calls = {each["call"]: each for each in events if each["event"] == "call" and isinstance(each["site"], dict)}
    pairs = [[calls[each["call"]], each] for each in events if each["event"] == "return" and each["call"] in calls]
    chance, refused = random.Random(2), 0
    for _ in range(800):
        documents = copy.deepcopy([described | {"sources": {}}, *chance.choice(pairs), events[-1]])
        mutate(chance.choice(documents), chance)
        try:
            read_all(forging.write(path, documents[1:], blobs, documents[0]))
        except (TraceError, Malformed):
            refused += 1
    assert 200 < refused < 700
