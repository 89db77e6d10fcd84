import pytest

import sharpcheck
from sharpcheck import UsageError
from sharpcheck.report import catalogue

ENTRY = """
[[entry]]
id = "some-difference"
title = "A title"
kind = "bug"
codes = ["SC1007"]
calls = ["torch.foo"]
explanation = '''Over
two lines.'''
advice = "Do not."
shows = "foo();"
workaround = "bar();"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARPCHECK_CATALOGUE", str(tmp_path))
    return tmp_path


def test_the_variable_names_the_folder(folder):
    assert catalogue.load() == []
    (folder / "mine.toml").write_bytes(ENTRY.replace("\n", "\r\n").encode("utf-8-sig"))
    [entry] = catalogue.load()
    assert (entry.id, entry.known.explanation) == ("some-difference", "Over two lines.")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY.replace('"bug"', '"flaw"'), 'entry some-difference: "kind" must be one of bug, default, trap'),
        (ENTRY.replace("SC1007", "SC1999"), "\"codes[0]\" has the unknown value 'SC1999'"),
        (ENTRY.replace('["torch.foo"]', '"torch.foo"'), '"calls" must be a list'),
        (ENTRY.replace('["torch.foo"]', "[]"), '"calls" is empty'),
        (ENTRY.replace('advice = "Do not."', ""), '"advice" is missing'),
        (ENTRY.replace("Do not.", " "), '"advice" is empty'),
        (ENTRY.replace('id = "some-difference"', ""), 'entry 1: "id" is missing'),
        (ENTRY.replace("some-difference", "SC1007"), "joined by hyphens"),
        (ENTRY + 'subject = ["eps"]', '"subject" is not a key'),
        (ENTRY + "program = ['(']", "regular expressions"),
        (ENTRY + 'fixed_in = "0.101"', '"fixed_in" must be a version'),
        (ENTRY + "from_step = true", "whole number"),
        (ENTRY + '[[entry.also]]\ncodes = ["SC1007"]', '"calls" is missing'),
        (ENTRY.replace("[[entry]]", "[entry]"), "must begin with [[entry]]"),
        (ENTRY + ENTRY, "already used in mine.toml"),
        (ENTRY + "= 1", "line 13"),
    ],
    ids=lambda value: "" if "entry]" in value else value,
)
def test_a_wrong_entry_is_named(folder, text, words):
    (folder / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=r"mine\.toml") as raised:
        catalogue.load()
    assert words in str(raised.value)


def test_a_missing_folder_is_not_an_empty_one(folder, monkeypatch):
    monkeypatch.setenv("SHARPCHECK_CATALOGUE", str(folder / "absent"))
    with pytest.raises(UsageError, match=r"absent cannot be read.*unset SHARPCHECK_CATALOGUE"):
        catalogue.load()


def test_an_empty_catalogue_finds_the_same(write, tmp_path, monkeypatch):
    program = write("""
        var model = Linear(2, 1);
        var optimizer = optim.AdamW(model.parameters(), lr: 0.1);
        model.call(ones(2)).sum().backward();
        optimizer.step();
        optimizer.zero_grad();
        ones(2).cuda(device("cuda:1"));
    """)
    explained = sharpcheck.compare(program, timeout=180)
    monkeypatch.setenv("SHARPCHECK_CATALOGUE", str(tmp_path))
    bare = sharpcheck.compare(program, timeout=180)

    for report in (explained, bare):
        places = [(finding.code, finding.line) for finding in report.findings]
        assert (report.verdict, places) == ("differs", [("SC2002", 3), ("SC1010", 5), ("SC2001", 6), ("SC1003", 7)])
    assert all(finding.known for finding in explained.findings)
    assert not any(finding.known for finding in bare.findings)
    text = str(explained)
    assert text.count("Known different default: AdamW's weight_decay") == 2
    assert text.count("Fix: Pass `weight_decay: 0.01`.") == 1
    assert "Known" not in str(bare)
