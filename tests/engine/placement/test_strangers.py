"""A forged trace can call only what is mapped, and nothing that touches a file."""

import io
import struct

import pytest
import torch

import sharpcheck
from engine.placement import members
from sharpcheck.engine.placement import guard
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.coverage.members import read_api
from sharpcheck.model import events
from support import in_process
from support.forging import Forgery

NOT_LISTED = "it is not among the members of TorchSharp that a trace may call"
NO_NAMESAKE = "PyTorch has nothing of that name"


@pytest.fixture
def forgery():
    return Forgery()


@pytest.fixture
def reasons(forgery, tmp_path):
    """Why each line was left unchecked."""

    def replay():
        report = in_process.replay(forgery.write(tmp_path / "forged.trace"))
        assert report.verdict != "broken", report.message
        return {each.line: each.reason for each in report.unchecked}

    return replay


def test_the_list_of_members_is_that_of_the_mapping():
    assert guard.MEMBERS.read_text() == members.render(read_api()), "run members.py, and read the change"


def test_a_forged_call_of_a_mapped_function_is_replayed(forgery, tmp_path):
    ones = forgery.call("torch.ones", {"size": [2]}, forgery.tensor(1, 1))
    forgery.call("torch.neg", {"input": ones}, forgery.tensor(-1, 5))
    report = sharpcheck.replay_trace(forgery.write(tmp_path / "forged.trace"))
    assert [(each.code, each.line) for each in report.findings] == [("SC1007", 2)]


def test_no_file_is_made(forgery, tmp_path):
    target = tmp_path / "made"
    ones = forgery.call("torch.ones", {"size": [2]}, forgery.tensor(1, 1))
    for owner in ("torch", "torch.special", "torch.Tensor"):
        forgery.call(f"{owner}.from_file", {"filename": str(target), "shared": True, "size": 4})
        forgery.call(f"{owner}.save", {"obj": ones, "f": str(target)})
        forgery.call(f"{owner}.PyTorchFileWriter", {"name": str(target)})
    report = sharpcheck.replay_trace(forgery.write(tmp_path / "forged.trace"))

    assert not target.exists()
    assert (report.calls.seen, report.calls.compared) == (10, 1)
    assert report.unchecked[0].reason == "it reads a file, which a replay never does"


def test_only_torchsharps_names_are_looked_up(forgery, reasons):
    ones = forgery.call("torch.ones", {"size": [2]}, forgery.tensor(1, 1))
    layer = forgery.call("torch.nn.Identity", {}, forgery.object())
    forgery.call("torch.special.load", {"f": "weights.pt"})
    forgery.call("torch.compile", {})
    forgery.call("torch.nn.functional.importlib", {})
    forgery.call("torch.distributions.register_kl", {"type_p": 1, "type_q": 1})
    forgery.call("Modules.kl_divergence..ctor", {})
    forgery.call("torch.Tensor.untyped_storage", {}, on=ones)
    forgery.call("torch.Tensor.share_memory_", {}, on=ones)
    forgery.call("Modules.Identity.get_submodule", {"target": "x"}, on=layer)
    forgery.call("torch.Tensor.__reduce_ex__", {"protocol": 2}, on=ones)
    forgery.call("torch.__getattr__", {"name": "os"})
    forgery.call("Modules.Identity.get___class__", {}, on=layer)

    assert reasons() == dict.fromkeys(range(3, 11), NOT_LISTED) | dict.fromkeys(range(11, 14), NO_NAMESAKE)


def test_no_function_becomes_a_value(forgery, reasons):
    def call(function):
        forgery.call("torch.Tensor.op_MinusMinusGreater", {"t": "weights.pt", "m": function})

    call({"$": "enum", "type": "ScalarType", "name": "load"})
    table = forgery.call("torch.nn.ParameterDict", {}, forgery.object())
    call(forgery.call("Modules.ParameterDict.get_Item", {"key": "__getattribute__"}, forgery.object(), on=table))

    found = reasons()
    assert found[1] == "PyTorch has no ScalarType load"
    assert "KeyError" in found[3]
    assert "was not replayed" in found[4]


def test_a_twin_that_is_code_is_never_passed_on():
    twins = Twins()
    for code in (torch.load, torch.nn.Linear, torch, [("name", torch.ones(1).add)], {"key": len}):
        twins.objects[1] = code
        with pytest.raises(Unmapped, match="given code"):
            twins.translate(events.ObjectView(1, "Thing", True, None))


class _Archived(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("0", torch.ones(2))


def test_libtorch_opens_no_archive(forgery, reasons):
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(_Archived()), archive)
    assert getattr(torch.jit.load(io.BytesIO(archive.getvalue())), "0").tolist() == [1, 1]

    content = {"data": forgery.store(archive.getvalue())}
    forgery.call("torch.load", {"location": "x"}, forgery.tensor(1, 1), content=content)
    assert reasons() == {1: "its bytes are not a tensor that libtorch has saved"}


def test_a_sparse_tensor_cannot_point_outside_itself(forgery, tmp_path):
    indices = forgery.tensor(0) | {"dtype": "int64", "shape": [1, 1], "strides": [1, 1]}
    indices["data"] = forgery.store(struct.pack("<q", 1 << 40))
    forgery.call("torch.sparse", {"indices": indices, "values": forgery.tensor(1), "size": [2]})
    report = sharpcheck.replay_trace(forgery.write(tmp_path / "forged.trace"))
    assert "size is inconsistent with indices" in report.findings[0].pytorch


def test_a_trace_is_held_to_the_limit_on_memory(forgery, tmp_path):
    for _ in range(8):
        forgery.call("torch.ones", {"size": [1 << 26]}, forgery.object())
    report = sharpcheck.replay_trace(forgery.write(tmp_path / "forged.trace"), max_memory=500 << 20, timeout=120)
    assert (report.verdict, "--max-memory" in report.message) == ("failed", True)


def test_the_files_that_a_trace_names_are_not_read(forgery, tmp_path):
    secret = tmp_path / "secret.cs"
    secret.write_text("a private line\n")
    forgery.call("torch.ones", {"size": [1]}, forgery.tensor(2))
    forgery.events[0]["site"]["file"] = str(secret)
    report = sharpcheck.replay_trace(forgery.write(tmp_path / "forged.trace"))
    assert (report.findings[0].file, "private" in str(report)) == (str(secret), False)
