"""Large twins share their tensors' memory, and a write to either side is still seen."""

import pytest
import torch

import sharpcheck
from sharpcheck import Code
from sharpcheck.engine.checks import values

HEAD = """#:package TorchSharp.PyBridge@1.4.4
using TorchSharp; using TorchSharp.Modules; using TorchSharp.PyBridge;
using static TorchSharp.torch; using static TorchSharp.torch.nn;
Directory.SetCurrentDirectory(args[0]);
"""


@pytest.fixture
def run(tmp_path):
    def run(body):
        (tmp_path / "program.cs").write_text(HEAD + body)
        return sharpcheck.compare(tmp_path / "program.cs", arguments=[str(tmp_path)], timeout=180, keep_values=False)

    return run


def test_a_frozen_model_is_held_once(run):
    report = run("""
        long Peak() => System.Diagnostics.Process.GetCurrentProcess().PeakWorkingSet64;
        Linear(2, 2).to(CUDA).to(float64).call(ones(2, dtype: float64, device: CUDA));
        var before = Peak();
        var model = Sequential(Enumerable.Range(0, 24).Select(_ => Linear(1536, 1536)));
        foreach (var parameter in model.parameters()) init.constant_(parameter, 0.001);
        model.save("model.dat");
        model.load("model.dat");
        model.to(CUDA);
        using (no_grad()) model.call(ones(1536, device: CUDA));
        Console.Write((Peak() - before) / (24 * 1536 * 1536 * 4.0));
    """)

    assert (report.verdict, report.findings) == ("agrees", ())
    assert float(report.output) < 1.5


def test_writes_to_a_shared_weight_are_compared(run):
    report = run("""
        var (layer, other) = (Linear(512, 512), Linear(512, 512));
        other.save_py("other.pt");
        layer.load_py("other.pt", skip: ["weight"]); // Loads it anyway.
        init.xavier_normal_(other.weight); // Draws from another distribution.
        layer.weight.data<float>()[0, 7] = 3;
        layer.load_state_dict(other.state_dict());
        other.load_state_dict(other.state_dict());
        other.to(float64).to(CUDA).call(ones(512, dtype: float64, device: CUDA));
        var optimizer = optim.SGD(layer.parameters(), 0.1);
        layer.call(ones(512)).sum().backward();
        optimizer.step();
        var plain = ones(512, 512);
        var view = plain[3];
        plain.add_(1);
        Console.Write(view.sum().item<float>());
    """)

    assert [(each.code, each.line) for each in report.findings] == [(Code.STATE_VALUE, 8), (Code.STATE_VALUE, 9)]
    assert (report.unchecked, report.output) == ((), "1024")


def test_a_large_tensor_is_compared_to_its_last_element():
    pytorch = torch.ones(1500, 1500)
    csharp = pytorch.clone()
    csharp[0, 0] += 1e-7
    assert values.gap(csharp, pytorch, values.Tolerance()) is None

    csharp[-1, -2] = 2
    assert "the worst at [1499, 1498]" in values.gap(csharp, pytorch, values.Tolerance()).rule
