"""Pages of reports that are made by hand."""

import math
from dataclasses import replace

import pytest

from sharpcheck import (
    Acceptance,
    Accepted,
    Calls,
    Code,
    Finding,
    Fix,
    Frame,
    Item,
    KnownDifference,
    Notice,
    NoticeKind,
    OriginalPlace,
    Port,
    Problem,
    ProgramReport,
    Repair,
    Unchecked,
    Verdict,
    render_html,
)
from sharpcheck.model.history import (
    GRAD,
    ITSELF,
    History,
    ListedTensor,
    Measure,
    Module,
    Moment,
    Point,
    Row,
    SourceCall,
    TensorSlot,
)
from sharpcheck.model.port import Pair, StepRecord

pytestmark = pytest.mark.xdist_group("page")

MARKUP = """"'></title></pre></svg><img src=x onerror=document.title=1><script>document.title=1</script>&lt;\u00e9"""

_CONTRASTS = """(() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const light = colour => channels(colour).slice(0, 3).map(each => ((each / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, each, at) => sum + each * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = it => (colour => channels(colour)[3] === 0 ? behind(it.parentElement) : colour)(
        getComputedStyle(it).backgroundColor);
    return [...document.body.querySelectorAll('*')]
        .filter(it => [...it.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
        .map(it => [light(getComputedStyle(it)[it.tagName === 'text' ? 'fill' : 'color']), light(behind(it))])
        .map(pair => Math.max(...pair) / Math.min(...pair));
})()"""


def report_with(text):
    """It has `text` wherever a user's can be."""
    known = KnownDifference(text, text, "bug", text, text)
    error = Finding(
        *(Code.PORT_GRAD, text, 1, 1, text, (Item(text, text, text, text),)),
        **{"cause_line": 2, "step": 2, "notes": (text,), "module": text, "known": (known,), "fault": "port"},
        stack=(Frame(text, 1, text), Frame(text, None)),
        original=OriginalPlace(f"{text}.py", 2, text),
    )
    warning, call = replace(error, code=Code.ZEROS_FOR_NONE, line=2, original=None), SourceCall(text, 1, text)
    history = History(
        {1: Module(text, ((text, 2),), ()), 2: Module(text, (), (ListedTensor(text, (2,), False),))},
        rows=tuple(Row(TensorSlot(2, text), part) for part in (ITSELF, GRAD, text)),
        devices=("cuda:3", text),
        moments=(Moment(call, None, b"\1\1\1"), Moment(call, 2, b"\2\1\1", threw=True, differs=True)),
        losses={call: (Point(1, 2.0, 2.0), Point(2, 1.0, 1.5)), call._replace(line=2): (Point(1, 2.0),)},
        errors={Measure.GRADS: (Point(1, 0.0), Point(2, 0.5))},
    )
    unchecked, by = Unchecked(1, 1, text, text, True, file=text), Acceptance("baseline", text, None, text)
    records = (StepRecord(1, 2.0, 2.0, 1e-7), StepRecord(2, 1.0, 1.5, 0.5))
    return ProgramReport(
        *(text, Verdict.DIFFERS, text, Calls(2, 1), (warning, error), (unchecked,)),
        problems=(Problem(text, 2, 1, text, (text,)), Problem(text)),
        versions={text: text},
        sources={text: f'var a = "{text}" + 1; // {text}\n{text}\n'},
        accepted=(Accepted(warning, by),),
        accepted_unchecked=(Accepted(unchecked, by),),
        notices=(Notice(NoticeKind.BAD_COMMENT, text, text),),
        repairs=(Repair(text, 1),),
        port=Port(text, 1, (Pair((f"{text}.{text}",), (text,), "order"),), (text,), (text,), records),
        original_sources={f"{text}.py": f"# \x0c{text}\nb = 1\n"},
        histories=(history,),
    )


def test_the_users_text_stays_text(show):
    def elements(text):
        report = report_with(text)
        fixed = replace(report, fix=Fix(report, (text, text), report.findings, (), (), report.findings), test=text)
        page = show(report, fixed)
        # The colours of source code depend on its text.
        return page, page.each(":not(pre[data-line] > *)", "it.tagName + ' ' + it.getAttributeNames()")

    _, harmless = elements("word")
    page, found = elements(MARKUP)

    assert found == harmless
    assert set(page.each("pre[data-line] *", "it.tagName")) <= {"B", "I", "Q", "U"}
    assert page.each("pre[data-line]")[:2] == [f'var a = "{MARKUP}" + 1; // {MARKUP}', MARKUP]
    assert show(report_with(MARKUP)).evaluate("document.title") == f"{MARKUP}: differs - sharpcheck"


def test_characters_that_would_hide_or_turn_text_are_spelled_out(show):
    report = ProgramReport("a.cs", Verdict.RAN, sources={"a.cs": "a\u202eb\0\ud800\u2028c\r\nd"})

    assert show(report).each("pre") == ["a\\u202eb\\x00\\ud800", "c", "d"]


def test_the_policy_would_stop_markup_that_got_through(browser, tmp_path):
    path = tmp_path / "tampered.html"
    intruder = "<script>document.title = 'ran'</script><img src=missing.png><style>h1 { display: none }</style>"
    path.write_text(render_html(report_with("word")).replace("<main>", f"<main>{intruder}"))
    browser.open(path)

    assert browser.evaluate("document.title") != "ran"
    assert browser.visible("h1")
    assert len([each for each in browser.complaints if "Content Security Policy" in each]) == 3


@pytest.mark.parametrize(("scheme", "width", "paper"), [("light", 1280, "255"), ("dark", 380, "18")])
def test_all_text_is_legible_in_both_schemes(show, scheme, width, paper):
    page = show(report_with("word"), scheme=scheme, width=width)

    assert page.evaluate("getComputedStyle(document.body).backgroundColor").startswith(f"rgb({paper},")
    assert min(page.evaluate(_CONTRASTS)) >= 4.5
    dashes = page.each("figure:last-of-type > svg .line", "getComputedStyle(it).strokeDasharray")
    assert len(set(dashes)) == len(dashes) == 3


@pytest.mark.parametrize(
    "values",
    [[0.0], [3.0] * 50, [-1e308, 1e308], [5e-324, 1.0], [math.nan] * 40, [1.0, math.inf, 2.0], [1.0, 1.0000001]],
    ids=str,
)
def test_any_loss_is_drawn_inside_its_chart(show, values):
    points = tuple(Point(step, value, value) for step, value in enumerate(values, 1))
    errors = tuple(Point(each.step, abs(each.value) if each.value == each.value else math.inf) for each in points)
    history = History(losses={SourceCall("a.cs", 1, "backward()"): points}, errors={Measure.GRADS: errors})
    page = show(ProgramReport("a.cs", Verdict.AGREES, histories=(history,)))

    inside = "(box => box.x >= 0 && box.y >= -3 && box.x + box.width <= 480 && box.y + box.height <= 228)(it.getBBox())"
    assert page.each("figure > svg", inside) == [True] * (2 if any(values) else 1)
    labels = page.each("figure:first-child text.end")
    assert len(set(labels)) == len(labels)


def test_a_long_file_is_folded_around_its_findings_and_a_huge_one_is_cut(show):
    def report_of(lines):
        finding = Finding(Code.SHAPE, "a.cs", 150, 1, "differs", (Item("result", "[1]", "[2]"),))
        source = "\n".join(f"var line{number} = 0;" for number in range(1, lines + 1))
        return ProgramReport("a.cs", Verdict.DIFFERS, findings=(finding,), sources={"a.cs": source})

    page = show(report_of(300))
    assert page.visible("pre") == [f"var line{number} = 0;" for number in range(146, 155)]
    assert len(page.each("pre")) == 300
    assert len(render_html(report_of(100_000))) < 15_000


def test_a_large_suite_shows_its_failures_first_and_only_their_lines(show):
    source = "\n".join(f"line{number}" for number in range(1, 3001))
    passing = ProgramReport("Suite", Verdict.AGREES, calls=Calls(1, 1), sources={"Tests.cs": source})
    failing = replace(passing, verdict=Verdict.FAILED, test="Last", problems=(Problem("no", 2000, file="Tests.cs"),))
    reports = [*(replace(passing, test=f"Test{number}") for number in range(500)), failing]
    page = show(*reports)

    assert page.each("h1") == ["501 tests: 500 agree, 1 failed"]
    assert page.each("h2")[0] == "Last"
    assert page.visible("pre.error") == ["line2000"]
    assert len(render_html(*reports)) < 200_000
    assert show().each("h1") == ["No program was run"]


@pytest.mark.parametrize(
    ("module", "subject", "expected"),
    [
        ("Net@7#2.layer", "result", "Net #3"),
        ("Net@5", "result", "Net #1"),
        (None, "Net@7.layer.weight.grad", "Net #2"),
        ("layer", "layer.weight", None),
    ],
)
def test_a_ports_names_find_their_model_and_are_not_guessed(show, module, subject, expected):
    layer = Module("Linear", (), (ListedTensor("weight", (2,), False),))
    nets = {at: Module("Net", (("layer", 10 + at),), (), line) for at, line in enumerate((5, 7, 7))}
    history = History(nets | {10 + at: layer for at in nets})
    finding = Finding(Code.PORT_VALUE, "a.cs", 1, 1, "differs", (Item(subject, "1", "2"),), module=module)
    page = show(ProgramReport("a.cs", Verdict.DIFFERS, findings=(finding,), histories=(history,)))

    assert page.each(".tree > li:has(.first)", "it.querySelector('code').textContent") == [expected] * bool(expected)
