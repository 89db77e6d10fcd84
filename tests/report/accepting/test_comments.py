import pytest
from hypothesis import given
from hypothesis import strategies as st

from sharpcheck import Problem
from sharpcheck.report.accepting.comments import Comments
from sharpcheck.report.accepting.outline import Outline

ACCEPT = "// sharpcheck: accept SC1010"


@pytest.mark.parametrize(
    "source",
    [
        f"o.step(); {ACCEPT}",
        f"a();\r\no.step(); {ACCEPT}\r\nb();",
        f"a();\n{ACCEPT}\n\n// Why.\no.step();",
        "o.step(); //SharpCheck accept sc1010",
        "/* sharpcheck: accept SC1010 */ o.step();",
        "o.step(); /* sharpcheck: accept SC1010*/",
        f"o\n  .step(\n  1); {ACCEPT}",
        f"{ACCEPT}\nvar x = o\n  .step();",
        f"o.step(new[] {{\n 1, 2 }},\n 3); {ACCEPT}",
        f"o.step(() =>\n{{\n  a();\n}}); {ACCEPT}",
        f"for (var i = 0; i < 2; i++)\n  o.step(); {ACCEPT}",
        f'a("😀😀😀😀😀😀"); o.step(\n); {ACCEPT}',
        f"a('\"', '\\''); o.step(); {ACCEPT}",
        f'a("\\\\", @"\\", ""); o.step(); {ACCEPT}',
        f'a($"{{x:hh\'h}} {{{{ {{(y ? "\\"" : "}}")}}"); o.step(); {ACCEPT}',
        f'a($$"""{{ {{{{x}}}} " """); o.step(); {ACCEPT}',
        f"#region it's \"odd\no.step(); {ACCEPT}",
    ],
)
def test_a_comment_accepts_its_statement(judge, source):
    report = judge(source)
    assert (report.verdict, len(report.accepted), report.findings, report.notices) == ("agrees", 1, (), ())


@pytest.mark.parametrize(
    "source",
    [
        f'o.step("{ACCEPT}");',
        f'o.step("\\" {ACCEPT}");',
        f'o.step(@"""\n{ACCEPT}\n");',
        f'o.step("""\n" "" \n{ACCEPT}\n""");',
        f'o.step($"{{f("x")}} {ACCEPT}");',
        f'o.step($"{{f("{ACCEPT}")}}");',
        f'o.step($@"{{x}}\n{ACCEPT}");',
        f"// old(); {ACCEPT}\no.step();",
        f"/* old();\n{ACCEPT} */\no.step();",
        "o.step(); // sharpcheck finds this",
    ],
)
def test_text_that_only_looks_like_one_does_nothing(judge, source):
    report = judge(source)
    assert (report.verdict, report.accepted, report.notices) == ("differs", (), ())


@pytest.mark.parametrize(
    "source",
    [
        f"a(); {ACCEPT}\no.step();",
        f"o.step();\n{ACCEPT}",
        f"{ACCEPT}\na();\no.step();",
        f"{ACCEPT}\nforeach (var x in y)\n  o.step();",
        f"while (x) {{ {ACCEPT}\n  o.step();\n}}",
        f"Run(() => {{ {ACCEPT}\n  o.step();\n}});",
        f"if (x) {{ }} {ACCEPT}\no.step();",
        "o.step(); // sharpcheck: accept SC1009",
    ],
)
def test_a_comment_reaches_no_further_and_is_reported_as_unused(judge, source):
    report = judge(source)
    assert (report.verdict, [notice.kind for notice in report.notices]) == ("differs", ["unused-comment"])


def test_a_comment_on_one_argument_does_not_hide_the_next(judge):
    report = judge("cat(\n  a.cuda(), // sharpcheck: accept SC1003\n  b.cuda());")
    assert ([each.found.line for each in report.accepted], [each.line for each in report.findings]) == ([2], [3])


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        ("SC1010, SC2001", None),
        ("SC1010 leaves-zeros -- SC1003 is another matter", "SC1003 is another matter"),
        ("SC1010,SC2001: every head is used", "every head is used"),
        ("SC1010, SC2001, as every head is used", "as every head is used"),
        ("SC1010 SC2001 well-known (see the wiki)", "well-known (see the wiki)"),
    ],
)
def test_several_names_and_a_reason(judge, names, reason):
    report = judge(f"o.step(); o.zero_grad(); // sharpcheck: accept {names}")
    assert [(each.by.kind, each.by.line, each.by.reason) for each in report.accepted] == [("comment", 1, reason)] * 2
    assert not report.notices


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        ("accept SC101", "Did you mean SC1010"),
        ("accept SC1O10", "SC1O10 is neither"),
        ("accept SC2001 CS1010", "CS1010 is neither"),
        ("accept SC2001 leaves-zeroes", "Did you mean leaves-zeros"),
        ("accept all", "all is neither"),
        ("accept", "names no code"),
        ("acept SC1010", "not understood"),
    ],
)
def test_a_mistake_is_reported_and_accepts_nothing(judge, comment, words):
    report = judge(f"\no.zero_grad(); o.step(); // sharpcheck: {comment}", problems=(Problem("it threw"),))
    [notice] = report.notices
    assert (report.verdict, notice.kind) == ("differs", "bad-comment")
    assert f"a.cs(2,26): notice: {notice.message}" in str(report)
    assert words in notice.message


def test_a_run_that_stopped_early_calls_no_comment_unused(judge):
    assert not judge(f"a(); {ACCEPT}", problems=(Problem("it threw"),)).notices


@given(st.lists(st.sampled_from([*"\"'@$\\{}();:#\n a", '"""', "//", "/*", "*/", "=>", "if", ACCEPT])).map("".join))
def test_any_text_can_be_read(source):
    outline = Outline(source)
    assert all(source[each.start : each.end].startswith(("//", "/*")) for each in outline.comments)
    assert outline.repeat_of(outline.statement_at(1, 1)) == 1
    assert Comments("a.cs", outline, []).accept([])[0] == {}
