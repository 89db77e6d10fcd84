"""`sharpcheck explain`: what a code or a known difference means."""

import argparse

from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Code
from sharpcheck.report import catalogue
from sharpcheck.report.catalogue.codes import load_meanings
from sharpcheck.report.catalogue.names import suggestion
from sharpcheck.report.catalogue.sections import code_section, entry_section
from sharpcheck.report.escaping import printable_lines

_MOST_LISTED = 5
_TOO_MANY = """\
{count} known differences give this code. A report names the one that fits, if any does, and
`sharpcheck explain` lists them all."""


def main(options: argparse.Namespace) -> int:
    entries = {entry.id: entry for entry in sorted(catalogue.load(), key=lambda entry: entry.id)}
    text = _listing(entries) if options.name is None else _section(options.name.strip(), entries)
    print(printable_lines(text))
    return 0


def _section(name: str, entries: dict[str, catalogue.Entry]) -> str:
    if name.upper() in Code:
        code = Code(name.upper())
        known = [entry for entry in entries.values() if code in entry.codes]
        if len(known) <= _MOST_LISTED:
            return code_section(code, load_meanings()[code], known)
        return f"{code_section(code, load_meanings()[code], [])}\n\n{_TOO_MANY.format(count=len(known))}"
    if name.lower() in entries:
        return entry_section(entries[name.lower()])
    hint = suggestion(name, [*Code, *entries])
    raise UsageError(f"{name!r} is neither a code nor a known difference. {hint}")


def _listing(entries: dict[str, catalogue.Entry]) -> str:
    width = max(map(len, entries), default=0)
    return "\n".join(
        [
            "Codes:",
            *(f"  {code}  {code.severity:<7}  {meaning.title}" for code, meaning in load_meanings().items()),
            "",
            "Known differences:",
            *(f"  {name:<{width}}  {entry.known.kind:<7}  {entry.known.title}" for name, entry in entries.items()),
            "",
            "`sharpcheck explain NAME` describes any of them.",
        ]
    )
