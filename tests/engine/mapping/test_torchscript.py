import pytest

import sharpcheck
from support import model_files

PROGRAM = r"""
Directory.SetCurrentDirectory(args[0]);
var script = jit.load<Tensor, Tensor>("script.pt");
var optimizer = optim.Adam(script.parameters());
for (var step = 0; step < 3; step++) {
    script.zero_grad(); script.call(randn(5, 2)).square().sum().backward(); optimizer.step(); }
script.eval();
((jit.ScriptModule)script.children().First()).call(ones(3, 2));
var hook = script.register_forward_hook((_, input, output) => output * 2);
script.to(CUDA).call(ones(3, 2, device: CUDA));
hook.remove();
jit.save(script, "trained.pt");
var frozen = jit.load<Tensor>("frozen.pt");
frozen.eval();
frozen.call(ones(3, 2));
jit.load<Tensor[], Tensor>(File.ReadAllBytes("joiner.pt")).call([ones(2), zeros(3)]);
jit.load("counter.pt").call(ones(2));
jit.compile("def f(x: Tensor, n: int):\n  return torch.rand_like(x) * n, torch.size(x, 0)\n").invoke("f", ones(2), 3);
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(model_files.write_into(tmp_path_factory.mktemp("scripts")))


@pytest.mark.parametrize("capture", ["shared", "separate"])
def test_a_script_is_compared_live_and_never_run_in_a_replay(compare, folder, tmp_path, capture):
    report = compare(PROGRAM, arguments=[folder], capture=capture, trace=tmp_path / "trace")
    again = sharpcheck.replay_trace(tmp_path / "trace")

    assert (report.verdict, report.findings, report.unchecked) == ("agrees", (), ())
    assert report.output.count("counting") <= 1
    assert (again.verdict, again.findings) == ("unchecked", ())
    assert {each.call for each in again.unchecked if "a replay never runs" in each.reason} >= {"load()", "compile()"}


def test_the_mode_of_a_part_with_no_twin_raises_no_alarm(compare, folder):
    report = compare(
        """
        var script = jit.load<Tensor, Tensor>($"{args[0]}/script.pt");
        script.eval();
        script.children().Last().train();
        script.call(ones(30, 2));
        """,
        arguments=[folder],
    )

    assert (report.verdict, report.findings) == ("unchecked", ())
