"""Each mistake is made in a correct port that has other names, another seed and other spellings than its original."""

import json

import pytest

from sharpcheck import cli
from support.paths import ROOT

SAMPLE = ROOT / "samples" / "port"

FAINT = {"Linear(width, 3 * width), L": "Faint(Linear(width, 3 * width)), L", "width / heads": "width"}
FAINT |= {
    "    public override": "Linear Faint(Linear it) { init.normal_(it.weight, 0, 0.004); return it; } public override"
}
FAINT_ORIGINAL = {
    "        self.out_proj": "        nn.init.normal_(self.in_proj.weight, 0, 0.004)\n        self.out_proj"
}

# The program, the edits, the code, the step, and a piece of the line that the finding names in each language.
MISTAKES = {
    "activation": ("classifier", {"ReLU()": "GELU()"}, "SC1040", 1, "act.call(", "F.relu("),
    "residual": ("classifier", {"x + middle": "middle"}, "SC1040", 1, "top.call(", "x + torch.tanh"),
    "dropout rate": ("classifier", {"Dropout(0.2)": "Dropout(0.3)"}, "SC1040", 1, "top.call(", "F.dropout("),
    "eps": ("classifier", {"BatchNorm1d(12)": "BatchNorm1d(12, eps: 1e-6)"}, "SC1040", 1, "bn.call(", "self.norm("),
    "eval": ("classifier", {"model.eval();": ""}, "SC1040", 3, "bn.call(", "self.norm("),
    "data": ("classifier", {"raw / 4": "raw / 2"}, "SC1041", 1, "raw / 2", "raw / 4"),
    "test data": ("classifier", {"x[32..]": "raw[32..]"}, "SC1041", 3, "raw[32..]", "x[32:]"),
    "test rows": ("classifier", {"model.call(x[..5]);": "", "x[32..]": "x[33..]"}, "SC1041", 3, "x[33..]", "x[32:]"),
    "zero_grad": ("classifier", {"model.zero_grad();": ""}, "SC1042", 2, "backward()", "zero_grad()"),
    "detach": ("classifier", {"x + middle": "x.detach() + middle"}, "SC1042", 1, "x.detach()", "F.relu("),
    "clip": ("classifier", {"(), 0.5)": "(), 0.4)"}, "SC1042", 1, "clip_grad_norm_", "clip_grad_norm_"),
    "decay": ("classifier", {"decay: 0.01": "decay: 0.02"}, "SC1043", 1, "optimizer.step()", "optim.SGD("),
    "schedule": ("classifier", {"1, 0.5)": "1, 0.1)"}, "SC1043", 3, "scheduler.step()", "scheduler.step()"),
    "momentum": ("classifier", {"1d(12)": "1d(12, momentum: 0.01)"}, "SC1044", 1, "bn.call(", "nn.BatchNorm1d("),
    "bias": ("classifier", {"Linear(12, 3)": "Linear(12, 3, false)"}, "SC1045", 1, "Linear(12, 3", "self.head ="),
    "init": ("classifier", {"0.0, 0.3": "0.0, 0.03"}, "SC1046", None, "init.normal_", "init.normal_"),
    "epochs": ("classifier", {"epoch < 2": "epoch < 1"}, "SC1047", 2, "optimizer.step()", "optimizer.step()"),
}


def lines_of(report, finding):
    sources = report.sources[finding.file], report.original_sources[finding.original.file]
    return [
        text.splitlines()[line - 1] for text, line in zip(sources, (finding.line, finding.original.line), strict=True)
    ]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_in_both_languages(against, mistake):
    name, edits, code, step, *pieces = MISTAKES[mistake]
    report = against(name, edits)

    assert [(each.code, each.step) for each in report.errors] == [(code, step)], str(report)
    [finding] = report.errors
    assert [piece in line for piece, line in zip(pieces, lines_of(report, finding), strict=True)] == [True, True], str(
        report
    )
    assert (report.verdict, finding.fault) == ("differs", "data" if code == "SC1041" else "port")


def test_a_mistake_that_the_loss_hides_is_found(against):
    report = against("transformer", FAINT, FAINT_ORIGINAL)

    [finding] = report.errors
    first = report.port.history[0]
    assert first.loss == pytest.approx(first.original_loss, rel=1e-6)
    assert (finding.step, finding.module, finding.original.module) == (1, "selfAttention", "self_attention")
    assert "Math.Sqrt(width)" in lines_of(report, finding)[0]


def test_a_different_default_is_torchsharps_fault(against):
    report = against("autoencoder", {"Adam(": "AdamW("}, {"Adam(": "AdamW("}, map=["centre=mean"])

    replayed, ported = report.errors
    assert (replayed.code, replayed.fault, ported.code, ported.fault) == ("SC1010", None, "SC1043", "torchsharp")
    assert ported.line == replayed.line


def test_the_sample_is_as_the_manual_tells(capfd, monkeypatch):
    monkeypatch.chdir(SAMPLE)
    status = cli.main(["compare", "Port.cs", "--against", "original.py", "--steps", "3", "--format", "json"])

    [report] = json.loads(capfd.readouterr().out)["programs"]
    assert (status, [each["code"] for each in report["findings"]]) == (1, ["SC2040", "SC2041", "SC1040"])
    finding = report["findings"][-1]
    assert (finding["line"], finding["original"]) == (
        41,
        {"file": "original.py", "line": 20, "module": "self_attention"},
    )
    assert finding["message"] in (SAMPLE.parents[1] / "docs/how-to/check-a-port.md").read_text()
    assert [each["step"] for each in report["port"]["history"]] == [1, 2, 3]
    assert all(each["error"] > 1e-3 and each["loss"] != each["original_loss"] for each in report["port"]["history"])
