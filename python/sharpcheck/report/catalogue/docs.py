"""Writes findings.md and differences.md in docs/reference: `python -m sharpcheck.catalogue.docs`."""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from sharpcheck.report.catalogue.codes import load_meanings
from sharpcheck.report.catalogue.entry import KINDS, Entry
from sharpcheck.report.catalogue.loading import load_built_in
from sharpcheck.report.catalogue.sections import code_section, entry_section

COMMAND = "python -m sharpcheck.catalogue.docs"

_GENERATED = f"<!-- Generated from python/sharpcheck/report/catalogue by `{COMMAND}`. Edit the data there. -->"

_FINDINGS = """\
# Findings

A finding is one reported difference. An error fails the run. A warning has not changed any result so far, and
fails only a `--strict` run; if it leads to an error, that error names the warning's line as its cause.

`sharpcheck explain CODE` prints a section of this page. [Known differences](differences.md) has their causes and fixes,
and [Accept a difference](../how-to/accept-a-difference.md) shows how to live with one."""

_DIFFERENCES = """\
# Known differences

TorchSharp 0.107.0 is known to differ from PyTorch 2.10 in these {total} ways ({counts}).
[Older versions](versions.md) have {fixed} more, which have been fixed since.
A finding that matches one carries its cause and fix. The catalogue never creates or hides a finding.

`sharpcheck explain ID` prints a section of this page. The tests run both programs of every section: the first gives the
finding, and the second agrees with PyTorch. Where the difference has been fixed, both agree.
The programs assume these usings:

```csharp
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;
using F = TorchSharp.torch.nn.functional;
```

To add a difference, see [the format of an entry](#the-format-of-an-entry)."""

_FORMAT = f"""\
## The format of an entry

Entries are `[[entry]]` tables in `python/sharpcheck/report/catalogue/entries/*.toml`. After a change there, run
`{COMMAND}` in the repository's root. The environment variable `SHARPCHECK_CATALOGUE` names
a folder to read in place of that one; an empty folder gives the same findings with no explanations.

| Key | Holds |
|---|---|
| `id` | Lower-case words joined by hyphens |
| `title` | One line |
| `kind` | `bug` (TorchSharp's), `default` (a different default) or `trap` (a usage trap) |
| `explanation`, `advice` | What differs and why; the workaround in a sentence |
| `shows`, `workaround` | C# statements that give the finding, and ones that agree. Classes follow, unindented |
| `after` | The newest TorchSharp that is known not to have it yet. It explains only later ones |
| `fixed_in` | The release that fixed it. It explains only earlier ones, and its advice begins with upgrading |

The other keys say which findings it explains, and all that are given must hold. `codes` and `calls` are required. A
wildcard is as in a shell, and one of a list must match. `--format json` shows the fields.

| Key | Holds |
|---|---|
| `codes` | The finding's code |
| `calls` | Wildcards for its `call` or its `cause_call`. With `causes`, for its `call` alone |
| `causes` | Wildcards for its `cause_call`, which is `none` if it has no cause |
| `subjects`, `torchsharp`, `pytorch` | Wildcards for these fields of one and the same item |
| `notes` | Wildcards for one of its notes |
| `program` | Regular expressions that must all be found in the program, outside its comments |
| | In them, `{{subject}}` is the item's subject after its last dot, and `{{pytorch}}` is PyTorch's side |
| `from_step` | The earliest training step |
| `[[entry.also]]` | Another set of the keys above, for another form that the difference takes |
| `leads_to` | Codes of the errors that it also explains, where their cause is a finding that it matches |"""


def pages() -> dict[str, str]:
    entries = sorted(load_built_in(), key=lambda entry: entry.id)
    return {"findings.md": _findings_page(entries), "differences.md": _differences_page(entries)}


def _findings_page(entries: Sequence[Entry]) -> str:
    meanings = load_meanings()
    rows = [(f"[{code}](#{code.lower()})", code.severity, meaning.title) for code, meaning in meanings.items()]
    sections = [code_section(code, meaning, entries) for code, meaning in meanings.items()]
    return _page(_FINDINGS, _table(("Code", "Severity", "Meaning"), rows), *sections)


def _differences_page(entries: Sequence[Entry]) -> str:
    kinds = Counter(entry.known.kind for entry in entries if not entry.fixed_in)
    counts = ", ".join(f"{kinds[kind]} {name.split()[-1]}s" for kind, name in KINDS.items())
    rows = [
        (f"[{entry.id}](#{entry.id})", entry.known.kind, entry.known.title, entry.fixed_in or "") for entry in entries
    ]
    return _page(
        _DIFFERENCES.format(total=kinds.total(), counts=counts, fixed=len(entries) - kinds.total()),
        _table(("Id", "Kind", "Difference", "Fixed in"), rows),
        *map(entry_section, entries),
        _FORMAT,
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _page(*parts: str) -> str:
    return "\n\n".join((_GENERATED, *parts)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("docs/reference"), help="default: %(default)s")
    folder = parser.parse_args().folder
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder. Run this in the repository's root.")
    for name, text in pages().items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
