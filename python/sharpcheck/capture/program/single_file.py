"""Builds a program that is one file, in any of the forms in which people post code."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sharpcheck.capture.program import compiler, fsharp, packages, pasted, requirements, source, toolchain
from sharpcheck.capture.program.built import Built, RefusedError, naming_version
from sharpcheck.capture.program.pasted import Cell, Language, Paste
from sharpcheck.capture.program.pasted.fsharp_repairs import LITERAL_OR_COMMENT
from sharpcheck.capture.program.pasted.loading import Script
from sharpcheck.capture.program.requirements import Requirements
from sharpcheck.capture.program.tokens import TokenKind, tokens
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import Problem, Repair

_COMPILABLE = "compilable.json"
_NOT_UTF8 = "has a byte that is not UTF-8, outside a comment. Save the file as UTF-8."
_MOST_PROBLEMS = 100
_MOST_LINES_NAMED = 12
_WIDEST_QUOTE = 60
_MISSING_NAME_CODES = ("CS0103", "CS0246", "FS0039")
# A region's name is free text, and any directive may end in a comment.
_PROSE_DIRECTIVE = re.compile(rf'#\s*(?:end)?region\b|#(?:[^"{source.REPLACEMENT}]|"[^"{source.REPLACEMENT}]*")*//')
# The first that matches shows whose Assert a test uses.
_ASSERT_PACKAGES = (
    (re.compile(r"\bAssert\.That\b|\bNUnit\b"), ("NUnit", "3.14.0")),
    (re.compile(r"\bAssert\.(?:Are|Is(?:True|False|Null|NotNull))"), ("MSTest.TestFramework", "3.11.1")),
    (re.compile(r"\bAssert\."), ("xunit.assert", "2.9.3")),
)


@dataclass(frozen=True)
class Compilable:
    """The C# that was compiled, with its repairs."""

    text: str
    lines: tuple[int, ...]
    """For each of its lines, the one of the file as given."""


def build(program: str, options: Options, folder: Path) -> Built:
    pasted.require_known_suffix(program)
    path = Path(program)
    text = source.read_standard_input() if program == source.STANDARD_INPUT else source.read_source(path)
    legible, refusals = source.with_replacements(text), []
    for paste in pasted.readings(legible, path.suffix):
        if legible != text and (line := _replacement_in_code(paste)):
            refusals.append(RefusedError([Problem(f"this line {_NOT_UTF8}", line)], {program: paste.source}))
            continue
        try:
            return _build_script(program, Script(program, paste, _read_loaded), options, folder)
        except RefusedError as error:
            refusals.append(error)
    raise refusals[-1]


def _read_loaded(path: Path) -> Paste:
    text = source.read_source(path)
    legible = source.with_replacements(text)
    paste = pasted.parse(legible, path.suffix)
    if legible != text and (line := _replacement_in_code(paste)):
        raise UsageError(f"line {line} of {path} {_NOT_UTF8}")
    return paste


def _replacement_in_code(paste: Paste) -> int | None:
    """In a comment or in prose, bytes that are not UTF-8 do no harm. In a literal or a name they change the program."""
    for cell in paste.cells:
        comments = _comment_spans(cell)
        for found in re.finditer(source.REPLACEMENT, cell.text):
            if not any(start <= found.start() < end for start, end in comments):
                return cell.line_at(found.start()).number
    return None


def _comment_spans(cell: Cell) -> list[tuple[int, int]]:
    if cell.language is Language.FSHARP:
        return [each.span() for each in re.finditer(LITERAL_OR_COMMENT, cell.text) if each[0].startswith(("//", "(*"))]
    return [
        (token.start, token.end)
        for token in tokens(cell.text)
        if token.kind is TokenKind.COMMENT or (token.kind is TokenKind.DIRECTIVE and _PROSE_DIRECTIVE.match(token.text))
    ]


def _build_script(program: str, script: Script, options: Options, folder: Path) -> Built:
    paste, needs = script.paste, requirements.resolve(script.directives, options)
    repairs = [*needs.repairs, *_left_out(paste)]
    try:
        if needs.problems:
            raise RefusedError(needs.problems)
        builder = fsharp.build if paste.language is Language.FSHARP else _build_csharp
        built = builder(program, script, needs, options, folder)
    except RefusedError as error:
        problems = [script.placed(problem) for problem in _explained(error.problems)]
        if problems[0].code and needs.version.version != toolchain.version_of(toolchain.find(None)).version:
            problems = naming_version(problems, needs.version.version)
        raise RefusedError(problems, script.sources, _by_file([*repairs, *error.repairs], script)) from None
    return replace(built, sources=script.sources, repairs=_by_file([*repairs, *built.repairs], script))


def compilable(built: Built) -> Compilable | None:
    """None unless the program is one file of C#."""
    if not (path := built.folder / _COMPILABLE).is_file():
        return None
    text, lines = json.loads(path.read_text())
    return Compilable(text, tuple(lines))


def _build_csharp(program: str, script: Script, needs: Requirements, options: Options, folder: Path) -> Built:
    paste, text = script.paste, "".join(script.sources.values())
    last_own_line = script.files[1].offset if script.files[1:] else None

    def attempt() -> Any:
        request = {
            "paste": {
                "form": paste.form,
                "cells": [cell.for_host() for cell in paste.cells],
                "last_own_line": last_own_line,
            },
            "path": program,
            "torchsharp": str(needs.torchsharp.assembly),
            "references": needs.references,
            "tapped": options.oracle,
            "folder": str(folder),
            "files": script.for_host(),
        }
        return compiler.ask("Compiling.SourceBuilder", request)

    answer, repairs = attempt(), []
    lacking = next(
        (each for each in answer["errors"] if each["code"] == "CS0103" and "'Assert'" in each["message"]), None
    )
    package = next((package for pattern, package in _ASSERT_PACKAGES if lacking and pattern.search(text)), None)
    if lacking and package:
        try:
            needs = needs.with_references(packages.unpack((package,)))
            repairs.append(Repair(f"added the package {' '.join(package)}, for `Assert`", lacking["line"]))
            answer = attempt()
        except (UsageError, InstallationError) as error:
            lacking["notes"] = (str(error),)
    repairs += [Repair(**repair) for repair in answer["repairs"]]
    if answer["errors"]:
        problems = [Problem(**error | {"code": error["code"] or None}) for error in answer["errors"]]
        raise RefusedError(problems, repairs=repairs)
    (folder / _COMPILABLE).write_text(json.dumps([answer["text"], answer["lines"]]))
    return Built(program, folder, needs.torchsharp, needs.version, needs.references, repairs=tuple(repairs))


def _left_out(paste: Paste) -> Iterable[Repair]:
    for cell in paste.others:
        why = f"not {paste.language}" if cell.language is Language.UNKNOWN else f"{cell.language}, unlike most"
        what = f"{_extent(cell)}, which" if paste.is_unfenced else "a block that"
        yield Repair(f"left out {what} is {why}", cell.lines[0].number)


def _extent(cell: Cell) -> str:
    start, last = cell.lines[0].text.strip(), cell.lines[-1].number
    quoted = f"`{start[:_WIDEST_QUOTE]}{'...' * (len(start) > _WIDEST_QUOTE)}`"
    return f"the text from {quoted} to line {last}" if last > cell.lines[0].number else quoted


def _explained(problems: list[Problem]) -> list[Problem]:
    shown = problems[:_MOST_PROBLEMS]
    if missing := [at for at, problem in enumerate(shown) if problem.code in _MISSING_NAME_CODES]:
        advice = "sharpcheck does not invent what is missing. Add its declaration, or the package that has it."
        shown[missing[-1]] = replace(shown[missing[-1]], notes=(*shown[missing[-1]].notes, advice))
    if rest := problems[_MOST_PROBLEMS:]:
        shown.append(Problem(f"{len(rest)} more errors follow from here on.", rest[0].line, rest[0].column))
    return shown


def _by_file(repairs: list[Repair], script: Script) -> tuple[Repair, ...]:
    """A repair's own line is always one of the program's file."""
    placed = _grouped([each for each in repairs if not script.file_of(each.line).offset])
    for file in script.files[1:]:
        own = [
            replace(each, line=each.line - file.offset)
            for each in repairs
            if each.line and script.file_of(each.line) is file
        ]
        placed += tuple(Repair(f"at line {each.line} of {file.name}, {each.message}") for each in _grouped(own))
    return placed


def _grouped(repairs: list[Repair]) -> tuple[Repair, ...]:
    """One entry for each message, at its first place."""
    places: dict[str, list[Repair]] = {}
    for repair in sorted(repairs, key=lambda repair: (repair.line or 0, repair.column or 0)):
        places.setdefault(repair.message, []).append(repair)
    return tuple(replace(first, message=first.message + _elsewhere(first, rest)) for first, *rest in places.values())


def _elsewhere(first: Repair, rest: list[Repair]) -> str:
    lines = [str(line) for line in dict.fromkeys(each.line for each in rest) if line != first.line]
    more = f" and {len(lines) - _MOST_LINES_NAMED} more" if len(lines) > _MOST_LINES_NAMED else ""
    return f" (also at line{'s' * (len(lines) > 1)} {', '.join(lines[:_MOST_LINES_NAMED])}{more})" if lines else ""
