"""Reads from F# which optional arguments a call leaves out. Whatever is not plain from the text stays unknown."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from sharpcheck.capture.program.pasted.cells import SourceLine
from sharpcheck.capture.program.pasted.fsharp_repairs import code_of

_NAMED = re.compile(r"\s*(\??)(?:``)?(\w+)(?:``)?\s*=")
# A comma may belong to one of these, and not to the call.
_UNCLEAR = re.compile(r"<|\b(?:fun|function|if|match|let)\b")


def mark_omitted(sites_file: Path, program: str, lines: list[SourceLine]) -> None:
    """Changes the call sites that the weaver has saved."""
    sites = json.loads(sites_file.read_text(encoding="utf-8"))
    text = code_of(lines)
    spans: dict[int, list[tuple[int, int]]] = {}
    start = 0
    for line in lines:
        spans.setdefault(line.number, []).append((start, start + len(line.text)))
        start += len(line.text) + 1
    own = [site for site in sites if site["file"] == program]
    namesakes = Counter((site["line"], site["name"]) for site in own)
    for site in own:
        if namesakes[site["line"], site["name"]] == 1 and any(each["optional"] for each in site["parameters"]):
            call = re.compile(rf"(?<!\w)(?:``)?{re.escape(site['name'])}(?:``)?(?!\w)(?: ?(\())?")
            found = [each for span in spans.get(site["line"], []) for each in call.finditer(text, *span)]
            if len(found) == 1 and found[0][1] and (arguments := _arguments(text, found[0].end())) is not None:
                _mark(site, arguments)
    # One on each line, as SavedSites.cs reads them.
    sites_file.write_text("[\n" + ",\n".join(map(json.dumps, sites)) + "\n]\n")


def _arguments(text: str, start: int) -> list[str] | None:
    """Each without what it has in brackets."""
    outer: list[str] = []
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] in "([{") - (text[at] in ")]}")
        if depth < 0:
            written = "".join(outer)
            return None if _UNCLEAR.search(written) else written.split(",") if written.strip() else []
        outer += [text[at]] if depth == 0 else []
    return None


def _mark(site: dict[str, Any], arguments: list[str]) -> None:
    parameters = site["parameters"]
    named = [found for argument in arguments if (found := _NAMED.match(argument))]
    names = {found[2] for found in named}
    is_extension = site["kind"] == "static" and "Extension" in site["type"]
    rest = parameters[len(arguments) - len(named) + is_extension :]
    omitted = [each["name"] for each in rest if each["name"] not in names]
    # `?name = x` passes an option, which may be None.
    fits = not any(found[1] for found in named) and names <= {each["name"] for each in rest}
    if fits and all(each["optional"] for each in parameters if each["name"] in omitted):
        for each in parameters:
            each["omitted"] = each["name"] in omitted
