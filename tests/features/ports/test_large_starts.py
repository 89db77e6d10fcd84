"""A large weight is compared by its digest, and by its values only where that differs."""

import pytest
import torch

import sharpcheck
from sharpcheck import Code, Verdict
from support.paths import ROOT

PORT = """#:package TorchSharp.PyBridge@1.4.4
using TorchSharp; using TorchSharp.PyBridge; using static TorchSharp.torch; using static TorchSharp.torch.nn;
var (drawn, loaded) = (Linear(512, 512), Linear(512, 512));
loaded.load_py(args[0]);
if (args[1] == "wrong") loaded.weight.copy_(loaded.weight.t().clone());
using (no_grad()) Console.Write(loaded.call(drawn.call(arange(512f).sin())).sum().item<float>());
"""
ORIGINAL = """
import sys
import torch
drawn, loaded = torch.nn.Linear(512, 512), torch.nn.Linear(512, 512)
loaded.load_state_dict(torch.load(sys.argv[1]))
with torch.no_grad():
    print(loaded(drawn(torch.arange(512.0).sin())).sum().item())
"""


def test_another_seed_is_replaced_and_a_wrong_load_is_not(tmp_path):
    torch.save(torch.nn.Linear(512, 512).state_dict(), tmp_path / "saved.pt")
    (tmp_path / "port.cs").write_text(PORT)
    (tmp_path / "original.py").write_text(ORIGINAL)
    right, wrong = (
        sharpcheck.compare(
            tmp_path / "port.cs", against=tmp_path / "original.py", arguments=[str(tmp_path / "saved.pt"), how]
        )
        for how in ("right", "wrong")
    )

    assert (right.verdict, [each.code for each in right.findings]) == ("agrees", [Code.PORT_START]), str(right)
    assert [(each.line, "transpos" in each.message) for each in wrong.errors] == [(5, True)], str(wrong)


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({}, []),
        ({"lr=1e-4)": "lr=1e-4, betas=(0.5, 0.999))"}, [Code.PORT_UPDATE]),
        ({"    optimizer.step()": "    model[2].weight.grad[-1, -1] = 1\n    optimizer.step()"}, [Code.PORT_GRAD]),
        ({"    optimizer.step()": "    optimizer.step()\n    model[2].weight.data[-1, -1] += 0.1"}, [Code.PORT_STATE]),
    ],
)
def test_large_weights_are_compared_to_their_last_element_in_training(tmp_path, change, codes):
    programs = ROOT / "benchmarks/speed/programs"
    source = (programs / "wide-port.py").read_text()
    for old, new in change.items():
        source = source.replace(old, new)
    (tmp_path / "original.py").write_text(source)

    report = sharpcheck.compare(programs / "wide-port.cs", against=tmp_path / "original.py", arguments=["200"])

    assert report.verdict is (Verdict.DIFFERS if change else Verdict.AGREES)
    assert [each.code for each in report.errors] == codes
