"""The TorchSharp and the libraries that a program is built against."""

from pathlib import Path

from sharpcheck.bridge import files
from sharpcheck.errors import UsageError
from sharpcheck.options import Options
from sharpcheck.program import compiler


def chosen_torchsharp(options: Options) -> files.TorchSharpFiles:
    """Raises UsageError if the option names nothing."""
    return files.find_torchsharp(None if options.torchsharp is None else Path(options.torchsharp))


def version_of(torchsharp: files.TorchSharpFiles) -> files.TorchSharpBuild:
    found = compiler.ask("Running.TorchSharpInspector", str(torchsharp.assembly))
    if found is None:
        raise UsageError(f"--torchsharp: {torchsharp.assembly} is not a build of TorchSharp. Give a TorchSharp.dll.")
    return files.TorchSharpBuild(**found)


def references_of(options: Options, torchsharp: files.TorchSharpFiles) -> tuple[str, ...]:
    given = [files.find_reference(Path(reference)) for reference in options.references]
    names = {path.name for path in given}
    return tuple(map(str, [*given, *(path for path in files.companions(torchsharp) if path.name not in names)]))
