from sharpcheck import Code, Finding, Item, ProgramReport, Verdict
from sharpcheck.features.repro import issue

REPORT = ProgramReport("repro.cs", Verdict.DIFFERS, versions={"torchsharp": "1", "pytorch": "2", "dotnet": "3"})


def test_the_users_text_stays_text():
    message = "<img src=x> [link](http://a.b) **bold** @someone #12\n# heading \x1b[31m"
    finding = Finding(Code.REGISTRATION, "repro.cs", 1, 1, message, (Item("", "", ""),), call="_Net_.call")

    text = issue.text(finding, ('var a = "````";\n', "pass\n"), ("```\n# out", "\x1b[0m"), 0, REPORT)

    title, sentence = text.split("\n\n")[:2]
    assert title == r"# \_Net\_.call differs from PyTorch"
    assert sentence.startswith(r"\<img src=x\> \[link\]") and r"\*\*bold\*\*" in sentence
    assert not any(markup in sentence for markup in ("\n", "@someone", "#12", "http://"))
    assert '`````csharp\nvar a = "````";\n`````' in text and "````text\n```\n# out\n````" in text
    assert "\x1b" not in text
