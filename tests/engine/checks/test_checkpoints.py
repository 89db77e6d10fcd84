"""Loads and saves, against what PyTorch reads from the same files."""

import json
import pathlib

import pytest
import safetensors.torch
import torch
from torch import nn

import sharpcheck
from sharpcheck.engine.checks.file_formats import wrong_file
from sharpcheck.engine.twins.loads import likely_matches
from sharpcheck.model.content import Content
from sharpcheck.model.events import Site

HEAD = """#:package TorchSharp.PyBridge@1.4.4
using TorchSharp; using TorchSharp.Modules; using TorchSharp.PyBridge;
using static TorchSharp.torch; using static TorchSharp.torch.nn;
Directory.SetCurrentDirectory(args[0]);
Sequential Net(string head = "out_head", int classes = 3, bool bias = true) =>
    Sequential(("fc", Linear(4, 4, bias)), ("norm", BatchNorm1d(4)), (head, Linear(4, classes)));
void Predict(Module<Tensor, Tensor> net) { net.eval(); using (no_grad()) net.call(ones(2, 4)); }
void Train(Module<Tensor, Tensor> net, optim.Optimizer optimizer) {
    net.zero_grad(); net.call(randn(5, 4)).square().sum().backward(); optimizer.step(); }
void Try(Action load) { try { load(); } catch (Exception) { } }
"""


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    net = nn.Sequential()
    for name, layer in (("fc", nn.Linear(4, 4)), ("norm", nn.BatchNorm1d(4)), ("out_head", nn.Linear(4, 3))):
        net.add_module(name, layer)
    adam = torch.optim.Adam(net.parameters(), 0.01)
    net(torch.randn(8, 4)).square().sum().backward()
    adam.step()
    state = net.state_dict()
    torch.save(state, folder / "net.pt")
    torch.save(state, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({key: each.half() if each.dim() else each for key, each in state.items()}, folder / "half.pt")
    torch.save(adam.state_dict(), folder / "adam.pt")
    torch.save({"epoch": 3, "model": state, "rates": [0.1, 0.2]}, folder / "nested.pt")
    torch.save({f"module.{key}": each for key, each in state.items()}, folder / "wrapped.pt")
    torch.save({"fc.weight": Touch(folder / "touched")}, folder / "code.pt")
    safetensors.torch.save_file(state, folder / "net.safetensors")
    (folder / "shards").mkdir()
    shard_of = {key: f"{key.partition('.')[0]}.safetensors" for key in state}
    for shard in set(shard_of.values()):
        part = {key: each for key, each in state.items() if shard_of[key] == shard}
        safetensors.torch.save_file(part, folder / "shards" / shard)
    (folder / "shards/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "gap").mkdir()
    (folder / "gap/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    (folder / "cut.dat").write_bytes(b"\x01\x04bias\x06\x01\x04" + bytes(9))
    (folder / "empty.dat").touch()
    for name in ("net.pt", "net.safetensors"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:-30])
    return folder


@pytest.fixture
def run(folder, tmp_path):
    """Also gives the findings that the comments in the program expect, and those that it has."""

    def run(body, **options):
        path = tmp_path / "program.cs"
        path.write_text(HEAD + body)
        report = sharpcheck.compare(path, arguments=[str(folder)], timeout=180, **options)
        lines = enumerate((HEAD + body).splitlines(), 1)
        expected = [(at, line.rpartition("// ")[2]) for at, line in lines if "// SC" in line]
        assert sorted((each.line, each.code) for each in report.findings) == expected, str(report)
        return report

    return run


RIGHT = """
Predict((Sequential)Net().load_py("net.pt"));
Predict((Sequential)Net().load_py("half.pt"));
Predict((Sequential)Net().load_safetensors(new MemoryStream(File.ReadAllBytes("net.safetensors"))));
Predict((Sequential)Net().load_checkpoint("shards", useTqdm: false));
var parts = Net();
foreach (var name in new[] { "fc", "norm", "out_head" }) parts.load_safetensors($"shards/{name}.safetensors", false);
Predict(parts);
var tuned = Net("classifier", 7);
tuned.load_safetensors("net.safetensors", strict: false);
Predict(tuned);
Train(tuned, optim.SGD(tuned.parameters(), 0.1));
var renamed = Net("outHead");
var state = Safetensors.LoadStateDict("net.safetensors");
renamed.load_state_dict(state, strict: false);
using (no_grad())
    foreach (var name in new[] { "weight", "bias" })
        renamed.get_parameter($"outHead.{name}")!.detach().copy_(state[$"out_head.{name}"]);
Predict(renamed);
var nested = (System.Collections.Hashtable)PyTorchUnpickler.UnpickleStateDict("nested.pt")["model"]!;
Net().load_state_dict(nested.Keys.Cast<string>().ToDictionary(key => key, key => (Tensor)nested[key]!));
var second = Net();
try { second.load_py("wrapped.pt"); } catch (InvalidOperationException) { second.load_py("net.pt"); }
foreach (var parameter in second.parameters()) parameter.requires_grad = true;
var adam = optim.Adam(second.parameters());
adam.load_py("adam.pt");
Train(second, adam);
adam.save_py("again.pt");
second.save_py("again.pt");
second.save_safetensors("again.safetensors");
var tied = new Tied();
tied.save("tied.dat", skip: ["head.weight", "mask"]);
Predict((Tied)new Tied().load("tied.dat", strict: false));
class Tied : Module<Tensor, Tensor> {
    Linear first = Linear(4, 4, false), head = Linear(4, 4, false);
    public Tied() : base("tied") { head.weight = first.weight; register_buffer("mask", ones(4)); RegisterComponents(); }
    public override Tensor forward(Tensor x) => head.call(first.call(x) * get_buffer("mask"));
}
"""


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_right_loads_agree_and_replay_with_no_pickle(run, tmp_path, capture):
    report = run(RIGHT, capture=capture, trace=tmp_path / "trace")
    again = sharpcheck.replay_trace(tmp_path / "trace")

    assert (report.verdict, report.unchecked) == (again.verdict, again.unchecked) == ("agrees", ())
    assert again.findings == ()


def test_wrong_loads_are_found(run):
    report = run("""
var misnamed = Net("outHead");
misnamed.load_safetensors("net.safetensors", strict: false); // SC2050
Train(misnamed, optim.SGD(misnamed.parameters(), 0.1));
Predict((Sequential)Net().load_py("wrapped.pt", strict: false)); // SC2050
Predict((Sequential)Net("classifier", 7).load_checkpoint("shards", strict: false, useTqdm: false)); // SC2050
Predict((Sequential)Net(bias: false).load_py("half.pt", strict: false)); // SC2051
Net().load_py("net.pt", skip: ["fc.bias"]); // SC1008
Try(() => Net().load_py("legacy.pt")); // SC1011
var frozen = Net();
frozen.load_py("net.pt"); // SC1006
Try(() => Train(frozen, optim.SGD(frozen.parameters(), 0.1)));
var (byHand, saved) = (Net("outHead"), Safetensors.LoadStateDict("net.safetensors"));
foreach (var (key, value) in byHand.state_dict())
    using (no_grad()) if (saved.TryGetValue(key, out var entry)) value.copy_(entry); // SC2050
Predict(byHand);
Safetensors.SaveStateDict("twice.safetensors", new() { ["a"] = ones(100) });
Safetensors.SaveStateDict("twice.safetensors", new() { ["a"] = ones(1) }); // SC1008
""")
    notes = " ".join(note for each in report.findings for note in each.notes)

    assert "It is likely out_head.weight in net.safetensors." in notes
    assert "It is likely module.fc.weight in wrapped.pt." in notes


def test_an_optimizer_is_loaded_from_another_run(run):
    each_optimizer = """
foreach (var name in new[] { "SGD", "Adam", "AdamW", "Adagrad", "RMSProp", "NAdam" }) {
    var net = Linear(4, 2);
    OptimizerHelper optimizer = name switch {
        "SGD" => optim.SGD(net.parameters(), 0.1, 0.9),
        "Adam" => optim.Adam(net.parameters(), amsgrad: true),
        "AdamW" => optim.AdamW(net.parameters(), weight_decay: 0.1),
        "Adagrad" => optim.Adagrad(net.parameters()),
        "RMSProp" => optim.RMSProp(net.parameters(), momentum: 0.5),
        _ => optim.NAdam(net.parameters()) };
    Train(net, optimizer);
    if (File.Exists(name)) optimizer.load_state_dict(name);
    Train(net, optimizer);
    optimizer.save_state_dict(name);
}
"""
    for _ in range(2):
        assert run(each_optimizer).unchecked == ()


BAD_FILES = [
    ("load", "absent.dat", "There is no file absent.dat"),
    ("load", "empty.dat", "empty.dat is empty"),
    ("load", "cut.dat", "cut.dat is cut short"),
    ("load", "gap", "gap is a folder"),
    ("load_py", "pointer.pt", "pointer.pt is a Git LFS pointer"),
    ("load_py", "cut-net.pt", "cut-net.pt is cut short"),
    ("load_py", "net.safetensors", "net.safetensors is in the safetensors format. Load it with load_safetensors"),
    ("load_safetensors", "cut-net.safetensors", "cut-net.safetensors is cut short"),
    ("load_safetensors", "gap/model.safetensors.index.json", "index.json is not in the safetensors format"),
    ("load_checkpoint", "gap", "The folder gap has no fc.safetensors"),
]


@pytest.mark.parametrize(("loader", "name", "cause"), BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(folder, loader, name, cause):
    owner = "torch.nn.Module" if loader == "load" else "PyBridge.PyBridgeModuleExtensions"
    site = Site(1, 1, f"TorchSharp.{owner}", loader, "static", (), "Module")

    assert cause in wrong_file(site, [], Content.at(folder / name)).advice


def test_a_failed_load_says_why_and_runs_no_code(run, folder):
    causes = {
        'Net().load_py("pointer.pt");': "Run `git lfs pull`",
        'Net("outHead").load_py("net.pt");': "The module's outHead.weight is likely its out_head.weight",
        'Net().load_py("nested.pt");': "A state dict is nested under model",
        'Net().load_py("code.pt");': "no code in a checkpoint is run",
    }
    for load, cause in causes.items():
        report = run(load)
        assert (report.verdict, cause in report.message) == ("failed", True), report.message
    assert not (folder / "touched").exists()


def test_a_match_has_the_same_shape_and_layer():
    missing = {"blocks.1.attn.weight": (2, 2), "blocks.2.attn.weight": (2, 2), "norm.weight": (2,), "head.bias": (3,)}
    ignored = {"block.2.attn.weight": (2, 2), "block.3.attn.weight": (2, 2), "bert.norm.gamma": (2,), "Head.bias": (4,)}

    assert likely_matches(missing, ignored) == {
        "norm.weight": "bert.norm.gamma",
        "blocks.2.attn.weight": "block.2.attn.weight",
    }
