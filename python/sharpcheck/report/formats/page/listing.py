"""The source files, with each finding under its line."""

from collections.abc import Iterator
from itertools import groupby

from sharpcheck.report.formats.page.cards import Card, cards_of, clipped
from sharpcheck.report.formats.page.colouring import coloured
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, tag

_SHORT_FILE = 100
_CONTEXT = 4
_MOST_LINES = 4000
"""Of whole files in one report. Beyond that, only the surroundings of findings are shown."""
_WIDEST = 300
_KINDS = ("error", "warning", "remark")


def render(links: Links) -> Content:
    """Call it after everything that links to a line."""
    report = links.report
    by_file: dict[str, list[Card]] = {}
    for card in cards_of(links):
        by_file.setdefault(card.file, []).append(card)
    # The tests of a suite share their files, which would be repeated for each.
    is_test = report.test is not None
    room = 0 if is_test else _MOST_LINES
    own: list[Html] = []
    originals: list[Html] = []
    # A file that is only linked to, as from a call stack, shows the lines around the links.
    shown_whole = dict.fromkeys((*by_file, *report.original_sources, report.program))
    for file in shown_whole | links.wanted:
        length, cards = len(links.lines_of(file)), by_file.get(file, [])
        is_whole = file in shown_whole and 0 < length <= room
        room -= length * is_whole
        if is_whole or cards or file in links.wanted:
            listing = _file(file, cards, links, is_whole, is_open=file in shown_whole)
            (originals if file in report.original_sources else own).append(listing)
    if not (own or originals):
        return None
    sides = [tag("div", side) for side in (own, originals) if side]
    return tag("section.sources", tag("h3", "Source"), tag("div.sides", sides))


def _file(file: str, cards: list[Card], links: Links, is_whole: bool, is_open: bool) -> Html:
    lines = links.lines_of(file)
    placed: dict[int, list[Card]] = {}
    unplaced = []
    for card in cards:
        if card.line and links.has_line(file, card.line):
            placed.setdefault(card.line, []).append(card)
        else:
            unplaced += [tag("p.place", f"Line {card.line}") if card.line else None, card.markup]
    anchors = {*placed, *links.wanted.get(file, ())}
    is_short = is_whole and len(lines) <= _SHORT_FILE
    near = {each for line in anchors for each in range(line - _CONTEXT, line + _CONTEXT + 1)}

    def listed(numbers: list[int]) -> Iterator[Html]:
        texts = whole[numbers[0] - 1 : numbers[-1]] if whole else _coloured(file, lines[numbers[0] - 1 : numbers[-1]])
        for number, text in zip(numbers, texts, strict=True):
            here = placed.get(number, ())
            kind = min((card.kind for card in here), key=_KINDS.index, default="")
            yield tag(
                f"pre.{kind}", text, data_line=number, id=links.line_id(file, number) if number in anchors else None
            )
            yield from (card.markup for card in here)

    whole = _coloured(file, lines) if is_whole else None
    body: list[Content] = []
    for is_shown, group in groupby(range(1, len(lines) + 1), lambda number: is_short or number in near):
        numbers = list(group)
        span = f"lines {numbers[0]:,} to {numbers[-1]:,}"
        if is_shown or len(numbers) <= _CONTEXT:
            body.append(listed(numbers))
        elif is_whole:
            body.append(tag("details.fold", tag("summary", span), listed(numbers)))
        else:
            body.append(tag("p.fold", f"{span} are not shown"))
    role = " (the original)" if file in links.report.original_sources else ""
    summary = tag("summary", tag("code", file), role)
    return tag("details.file", summary, tag("div.listing", unplaced, body), open=is_open)


def _coloured(file: str, lines: list[str]) -> list[Content]:
    return coloured(file, [clipped(line, _WIDEST) for line in lines])
