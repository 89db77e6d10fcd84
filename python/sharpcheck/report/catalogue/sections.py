"""The text about one code or one entry. `sharpcheck explain` prints it, and the docs are made of it."""

import textwrap
from collections.abc import Sequence

from sharpcheck.model.findings import Code
from sharpcheck.report.catalogue.codes import Meaning
from sharpcheck.report.catalogue.entry import KINDS, Entry

_WIDTH = 100


def code_section(code: Code, meaning: Meaning, entries: Sequence[Entry]) -> str:
    known = [f"- `{entry.id}`: {entry.known.title}" for entry in entries if code in entry.codes]
    return _joined(
        f"## {code}",
        _wrapped(f"**{meaning.title}.** Severity: {code.severity}."),
        _wrapped(meaning.meaning),
        _wrapped(f"What to do: {meaning.action}"),
        *(["Known differences that give it:", "\n".join(known)] if known else []),
    )


def entry_section(entry: Entry) -> str:
    known = entry.known
    return _joined(
        f"## {entry.id}",
        _wrapped(f"**{known.title.rstrip('.')}.** {KINDS[known.kind]}, reported as {', '.join(entry.codes)}."),
        _wrapped(known.explanation + (f" It came after {entry.after}." if entry.after else "")),
        f"```csharp\n{entry.shows}\n```",
        _wrapped(f"Fix: {known.advice}"),
        f"```csharp\n{entry.workaround}\n```",
    )


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(paragraphs)
