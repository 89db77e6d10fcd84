"""A finding that only resembles a known one must get no explanation."""

import pytest

from sharpcheck import Code, Finding, Item, ProgramReport, Verdict
from sharpcheck.report.catalogue.loading import load_built_in
from sharpcheck.runner.review import review

ENTRIES = load_built_in()
MASK = 'register_buffer("mask", ones(3), persistent: false);'


def finding(code, call, *item, line=1, **fields):
    return Finding(Code(code), "a.cs", line, 1, "", (Item(*item),), call=call, **fields)


def ids(*findings, source="", **versions):
    report = review(
        ProgramReport("a.cs", Verdict.DIFFERS, findings=findings, sources={"a.cs": source}, versions=versions),
        ENTRIES,
        None,
        strict=False,
    )
    return [known.id for known in report.findings[-1].known]


def update(call, pytorch="0.2", **fields):
    return finding("SC1010", call, "weight", "0.1", pytorch, **fields)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (update("RAdam.step", step=6), ["radam-learning-rate-twice"]),
        (update("RAdam.step", step=1), []),
        (update("Adam.step", step=6), []),
        (update("RAdam.step", "0", step=6, cause_call="RAdam.zero_grad"), ["idle-parameter-keeps-moving"]),
        (update("Adam.step", cause_call="Adam.zero_grad"), []),
        (finding("SC2002", "torch.optim.AdamW", "eps", "0", "0.01"), []),
        (finding("SC1011", "LSTM.call", "exception", "ExternalException: out of range", "none"), []),
        (finding("SC2009", "torch.randn", "the generator of cpu", "at one position", "at another"), []),
    ],
)
def test_every_condition_counts(found, expected):
    assert ids(found) == expected


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("0.100.7", "zero-grad-always-leaves-zeros"),
        ("0.101.4", "zero-grad-always-leaves-zeros"),
        ("0.101.5", "optimizer-zero-grad-leaves-zeros"),
        ("0.101.10", "optimizer-zero-grad-leaves-zeros"),
        ("1.0.0-preview", "optimizer-zero-grad-leaves-zeros"),
        ("unknown", "optimizer-zero-grad-leaves-zeros"),
    ],
)
def test_an_entry_explains_only_the_versions_that_have_it(version, expected):
    assert ids(finding("SC2001", "SGD.zero_grad", "weight.grad", "zeros", "None"), torchsharp=version) == [expected]


def test_an_error_is_explained_by_its_own_cause_only():
    default = finding("SC2002", "torch.optim.AdamW", "weight_decay", "0", "0.01", line=3)
    assert ids(default, update("AdamW.step", cause_line=3, cause_call=default.call)) == ["adamw-default-weight-decay"]
    assert ids(default, update("AdamW.step", cause_line=4, cause_call=default.call)) == []


@pytest.mark.parametrize(
    ("subject", "source", "is_known"),
    [("block.mask", MASK, True), ("block.scale", MASK, False), ("block.mask", f"// {MASK}", False)],
)
def test_a_pattern_can_ask_the_program_about_the_subject(subject, source, is_known):
    moved = finding("SC1001", "Net.to", subject, "cpu", "cuda:0")
    assert ids(moved, source=source) == ["nonpersistent-buffer-ignored"] * is_known
