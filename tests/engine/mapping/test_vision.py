"""TorchVision against torchvision. The sweep calls each member; these are the programs around them."""

import sys

import pytest
import torch

import sharpcheck
from engine.mapping.sweep.plan import sweep
from sharpcheck import Code, Verdict
from sharpcheck.capture.bridge.files import HOST
from sharpcheck.engine.twins import vision
from support import in_process
from support.forging import Forgery

pytest.importorskip("torchvision")

T = "using T = TorchSharp.torchvision.transforms; using Ops = TorchSharp.torchvision.ops;"

RIGHT = f"""{T}
manual_seed(0); cuda.manual_seed_all(0);
var choices = new Generator(3);
var steps = T.Compose(
    T.RandomRotation(40), T.ConvertImageDtype(float32), new Noise(), T.ColorJitter(brightness: 0.3f),
    T.RandomApply([T.Invert(), T.Lambda(image => image.flip(-1))], 0.7), T.RandomHorizontalFlip(),
    T.RandomOrder(T.VerticalFlip(), T.Solarize(0.9)), T.RandomChoice(choices, T.AutoContrast(), T.AdjustGamma(2)),
    T.Resize(6, InterpolationMode.Bilinear, antialias: true),
    T.Normalize([0.4, 0.5, 0.6], [0.2, 0.2, 0.3], device: CUDA));
var block = Ops.SqueezeExcitation(3, 2, () => Tanh());
var model = Sequential(block, Ops.DropBlock2d(0.2, 3), Flatten(), Ops.MLP(108, [4, 1])).cuda();
var optimizer = optim.SGD(model.parameters(), 0.01);
for (var step = 0; step < 8; step++)
{{
    model.call(steps.call(randint(256, [2, 3, 12, 12], uint8).cuda())).sum().backward();
    optimizer.step();
}}
block.forward(rand([1, 3, 2, 2], generator: choices).cuda());
dynamic late = rand(3, 4, 4);
T.functional.hflip(late);
Ops.nms(tensor(new float[,] {{ {{ 0, 0, 2, 2 }}, {{ 0, 0, 2, 3 }} }}).cuda(), rand(2).cuda());

class Noise : torchvision.ITransform
{{
    public Tensor call(Tensor image) => image * 0.9;
}}
"""


def found(report):
    return [(each.code, each.line, each.cause_line) for each in report.findings]


def test_a_sample_of_the_members_agrees_or_differs_as_the_catalogue_says(api):
    done = sweep(api, seed=1, patterns=["TorchVision"], sample=30)
    assert [f"{each.case} {each.fate}: {each.detail}" for each in done.faults] == []
    assert done.reached == {each.member for each in done.members}


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_random_transforms_and_blocks_agree_live_and_in_a_trace(compare, tmp_path, capture):
    trace = tmp_path / "run.trace"
    live = compare(RIGHT, capture=capture, trace=trace)
    replayed = in_process.replay(trace) if capture == "shared" else sharpcheck.replay_trace(trace, on="labels")

    for report in (live, replayed):
        assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)
    assert replayed.calls == live.calls


def test_a_difference_is_found_where_it_is_applied_and_rounding_is_none(compare):
    report = compare(f"""{T}
        var steps = T.Compose(T.Lambda(image => image * 2),
            T.Resize(4, 4));
        steps.call(rand(1, 3, 9, 9));
        var jitter = T.ColorJitter(0.4f, 0.4f, 0.4f);
        for (var step = 0; step < 32; step++) jitter.call(rand(1, 3, 4, 4));
        T.RandomResizedCrop(8, scaleMax: 0.9).call(zeros(3, 20, 80));
        T.functional.affine(rand(3, 9, 9), 0f, scale: 2f);
        T.functional.rotate(randint(256, [3, 200, 200], uint8), 33.3f, InterpolationMode.Bilinear);
        T.functional.autocontrast(rand(3, 8, 8));
    """)

    assert found(report) == [(Code.RESULT_VALUE, 4, 3), (Code.TRANSFORM_DRAWS, 6, 5), (Code.TRANSFORM_DRAWS, 7, 7)]
    assert report.findings[2].subject == "the crop's aspect ratio"
    assert all(each.known for each in report.findings)


def test_a_model_is_held_to_torchvisions_unless_the_program_changes_it(compare):
    report = compare(f"""{T}
        var model = torchvision.models.resnet18(3);
        model.call(randn(2, 3, 32, 32));
        Sequential(model.children().SkipLast(1).Cast<Module<Tensor, Tensor>>()).call(randn(2, 3, 32, 32));
        model.children().OfType<BatchNorm2d>().First().register_forward_hook((_, input, output) => output * 2);
        model.forward(randn(2, 3, 32, 32));
        var norm = Ops.FrozenBatchNorm2d(3);
        norm.running_mean.fill_(1);
        norm.forward(randn(2, 3, 4, 4));
        norm.forward(randn(2, 3, 4, 4));
    """)

    assert found(report) == [(Code.RESULT_VALUE, 10, 7)], str(report)
    assert [(each.line, each.essential) for each in report.unchecked] == [(6, False)]


@pytest.mark.parametrize(
    ("container", "steps", "is_right"),
    [
        ("Compose", [[0, 1]], True),
        ("Compose", [[1, 0]], False),
        ("Compose", [[0]], False),
        ("RandomOrder", [[0, 1], [1, 0]], True),
        ("RandomOrder", [[0, 1]], False),
        ("RandomChoice", [[0], [1]], True),
        ("RandomChoice", [[0]], False),
        ("RandomApply", [[], [0, 1]], True),
        ("RandomApply", [[0, 1]], False),
    ],
)
def test_a_container_must_apply_its_transforms_as_torchvisions_does(tmp_path, container, steps, is_right):
    forgery = Forgery()
    image = forgery.call("torch.ones", {"size": [2]}, forgery.tensor(1, 1))
    parts = [forgery.call("torchvision.transforms.Invert", {}, forgery.object()) for _ in range(2)]
    made = forgery.call(f"torchvision.transforms.{container}", {"transforms": parts}, forgery.object())
    for turn in range(128):
        applied = {"steps": steps[turn % len(steps)]}
        forgery.call("torch.nn.IModule.call", {"input1": image}, image, on=made, settings=applied)
    report = in_process.replay(forgery.write(tmp_path / "forged.trace"))

    assert report.unchecked == ()
    assert [each.code for each in report.findings] == ([] if is_right else [Code.TRANSFORM_DRAWS])


def test_a_trace_can_name_no_file_and_no_other_function(tmp_path):
    forgery, file = Forgery(), tmp_path / "private.png"
    vision.torchvision("io.write_png")(torch.zeros(1, 1, 1, dtype=torch.uint8), str(file))
    forgery.call("torchvision.io.decode_image", {"image": str(file)}, forgery.tensor(1))
    forgery.call("Modules.VGG..ctor", {"name": "list_models", "batch_norm": False})
    report = in_process.replay(forgery.write(tmp_path / "forged.trace"))

    assert (report.findings, report.calls.compared) == ((), 0)
    assert report.unchecked[1].reason == "torchvision has no model of that name"


def test_without_torchvision_the_calls_are_unchecked(compare, tmp_path, monkeypatch):
    trace = tmp_path / "run.trace"
    compare(f"{T}\nT.functional.hflip(rand(3, 2, 2));\nT.Invert();\nOps.SqueezeExcitation(3, 2);", trace=trace)
    monkeypatch.setitem(sys.modules, "torchvision", None)
    vision.torchvision.cache_clear()
    report = in_process.replay(trace)

    assert report.verdict is Verdict.UNCHECKED
    lacking = [each.line for each in report.unchecked if each.essential and "sharpcheck[vision]" in each.reason]
    assert lacking == [2, 3, 4]


def test_torchaudio_does_not_agree_and_no_fix_is_offered_inside_a_library(compare, library):
    audio = library(
        "TorchAudio",
        """
        namespace TorchSharp;
        public static class torchaudio
        {
            public static class functional { public static torch.Tensor gain(torch.Tensor sound) => sound * 2; }
            public static torch.Tensor noise() => torch.erfinv(torch.tensor(0.8f));
        }
        """,
    )
    report = compare("\ntorchaudio.functional.gain(ones(3));\ntorchaudio.noise();", references=[audio])

    assert [(each.line, each.call, each.essential) for each in report.unchecked] == [(2, "gain()", True)]
    assert found(report) == [(Code.RESULT_VALUE, 3, None)]
    assert report.findings[0].known[0].advice.startswith("None in your code: TorchAudio")


@pytest.fixture
def library(write, tmp_path):
    """Compiles an assembly with no symbols."""

    def build(name, source):
        path, roslyn = tmp_path / f"{name}.dll", sorted(HOST.glob("Microsoft.CodeAnalysis*.dll"))
        program = write("""
            using Microsoft.CodeAnalysis; using Microsoft.CodeAnalysis.CSharp;
            var references = Directory.GetFiles(Path.GetDirectoryName(typeof(object).Assembly.Location), "System.*.dll")
                .Append(args[3]).Select(each => MetadataReference.CreateFromFile(each));
            var options = new CSharpCompilationOptions(OutputKind.DynamicallyLinkedLibrary);
            var built = CSharpCompilation.Create(args[0], [CSharpSyntaxTree.ParseText(args[1])], references, options)
                .Emit(args[2]);
            if (!built.Success) throw new Exception(string.Join("\\n", built.Diagnostics));
        """)
        arguments = [name, source, str(path), str(HOST / "TorchSharp.dll")]
        report = sharpcheck.run(program, arguments=arguments, references=roslyn, timeout=180)
        assert report.verdict is Verdict.RAN, str(report)
        return path

    return build
