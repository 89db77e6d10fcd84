"""Builds a program that is one file."""

from pathlib import Path

from sharpcheck.options import Options
from sharpcheck.program import compiler, toolchain
from sharpcheck.program.built import Built, RefusedError
from sharpcheck.program.source import read_source
from sharpcheck.report.model import Problem


def build(program: str, options: Options, folder: Path) -> Built:
    source = read_source(Path(program))
    torchsharp = toolchain.chosen_torchsharp(options)
    version, references = toolchain.version_of(torchsharp), toolchain.references_of(options, torchsharp)
    request = {
        "source": source,
        "path": program,
        "torchsharp": str(torchsharp.assembly),
        "references": references,
        "tapped": options.oracle,
        "folder": str(folder),
    }
    if errors := compiler.ask("Compiling.SourceBuilder", request)["errors"]:
        raise RefusedError([Problem(**error) for error in errors], {program: source})
    return Built(program, folder, torchsharp, version, references, {program: source})
