"""Builds F# with the SDK's compiler, and weaves the result like any other assembly."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import assembly, compiler, sdk
from sharpcheck.capture.program.built import Built, RefusedError
from sharpcheck.capture.program.pasted import Cell, Language, Paste, fsharp_arguments
from sharpcheck.capture.program.pasted.fsharp_repairs import FSharpError, FSharpScript
from sharpcheck.capture.program.requirements import Requirements
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import Options

_MOST_ROUNDS = 6
_SCRIPT = "Script.fsx"
_ERROR = re.compile(r"^(?:.*?\((\d+),(\d+)\)|FSC)?:? ?(?:\w+ )?error (FS\d+): (.*)", re.MULTILINE)


def build(program: str, paste: Paste, needs: Requirements, options: Options, folder: Path) -> Built:
    # A folder of its own, since all that lies beside an assembly counts as its dependencies.
    output = folder / "fsharp"
    output.mkdir()
    core = Path(shutil.copy(sdk.folder() / "FSharp" / "FSharp.Core.dll", output))
    references = [str(needs.torchsharp.assembly), str(files.HOST / "SharpCheck.dll"), *needs.references]
    script = FSharpScript(paste, references)
    if excess := script.too_deep():
        raise RefusedError([script.problem(excess)])
    for _ in range(_MOST_ROUNDS):
        errors = _compile(script, [*references, str(core)], output)
        problems, repairs = [script.problem(error) for error in errors], list(script.repairs)
        if not errors or not script.repair(errors):
            break
    if problems:
        raise RefusedError(problems, repairs=repairs)
    request = {
        "cell": Cell(Language.FSHARP, tuple(script.lines)).for_host(),
        "assembly": str(output / "Script.dll"),
        "compiled": str(output / _SCRIPT),
        "given": program,
        "references": references,
    }
    compiler.ask("Compiling.Relocator", request)
    used = assembly.info_of(output / "Script.dll").references
    for neighbour in (each for path in needs.references for each in _neighbours(Path(path), used)):
        if not (output / neighbour.name).exists():
            (output / neighbour.name).symlink_to(neighbour)
    woven_for = replace(options, torchsharp=needs.torchsharp.assembly, references=())
    built = assembly.build(output / "Script.dll", woven_for, folder, absolute_names=True, directory=Path.cwd())
    fsharp_arguments.mark_omitted(folder / "sites.json", program, script.lines)
    return replace(built, program=program, torchsharp=needs.torchsharp, notices=(), repairs=tuple(repairs))


def _neighbours(reference: Path, used: list[str]) -> list[Path]:
    """A library's own dependencies lie beside it."""
    if reference.stem not in used:
        return []
    return [reference] if reference.parent == files.HOST else [reference, *reference.parent.glob("*.dll")]


def _compile(script: FSharpScript, references: list[str], output: Path) -> list[FSharpError]:
    (output / _SCRIPT).write_text("".join(f"{line.text}\n" for line in script.lines), encoding="utf-8-sig")
    flags = ["--nologo", "--target:exe", "--out:Script.dll", "--debug:portable", "--optimize-", "--tailcalls-"]
    flags += ["--noframework", "--targetprofile:netcore", "--simpleresolution", "--nocopyfsharpcore"]
    flags += ["--nowin32manifest", "--flaterrors", "--utf8output", "--preferreduilang:en-US", "--warn:0"]
    flags += ["--define:INTERACTIVE", "--define:DEBUG"]
    flags += [f"-r:{path}" for path in (*sdk.reference_assemblies(), *references)]
    command = [str(files.find_dotnet()), str(sdk.folder() / "FSharp" / "fsc.dll"), *flags, str(output / _SCRIPT)]
    try:
        done = subprocess.run(
            command, cwd=output, stdin=subprocess.DEVNULL, capture_output=True, timeout=compiler.PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"the F# compiler took over {error.timeout:g} seconds. Make the program smaller.") from error
    said = (done.stdout + done.stderr).decode(errors="replace")
    errors = [
        FSharpError(code, int(line or 1), int(column or 1), " ".join(message.replace("\x1d", " ").split()))
        for line, column, code, message in _ERROR.findall(said)
    ]
    if done.returncode and not errors:
        if "Stack overflow" in said:
            raise UsageError("the program is nested too deeply for the F# compiler. Split its deepest expression.")
        raise InstallationError(f"the SDK's F# compiler failed. Install the .NET SDK again.\n{said[:2000]}")
    return list(dict.fromkeys(errors))
