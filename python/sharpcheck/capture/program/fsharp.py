"""Builds F# with the SDK's compiler, and weaves the result like any other assembly."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import assembly, compiler, sdk
from sharpcheck.capture.program.built import Built, RefusedError
from sharpcheck.capture.program.pasted import Cell, Language, SourceLine, fsharp_arguments
from sharpcheck.capture.program.pasted.fsharp_repairs import FSharpError, FSharpScript
from sharpcheck.capture.program.pasted.loading import Script
from sharpcheck.capture.program.requirements import Requirements
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.model.options import Options
from sharpcheck.system import links

_MOST_ROUNDS = 6
_SCRIPT = "Script.fsx"
_ERROR = re.compile(r"^(?:(.*?)\((\d+),(\d+)\)|FSC)?:? ?(?:\w+ )?error (FS\d+): (.*)", re.MULTILINE)


def build(program: str, loaded: Script, needs: Requirements, options: Options, folder: Path) -> Built:
    # A folder of its own, since all that lies beside an assembly counts as its dependencies.
    output = folder / "fsharp"
    output.mkdir()
    core = Path(shutil.copy(sdk.folder() / "FSharp" / "FSharp.Core.dll", output))
    references = [str(needs.torchsharp.assembly), str(files.HOST / "SharpCheck.dll"), *needs.references]
    script = FSharpScript(loaded.paste, references)
    # A file gives its name to its module, and two may have the same.
    modules = {output / f"loaded{at}" / Path(file.name).name: lines for at, (file, lines) in enumerate(loaded.modules)}
    if excess := script.too_deep():
        raise RefusedError([excess.problem_in(script.lines)])
    for _ in range(_MOST_ROUNDS):
        failures = _compile(modules | {output / _SCRIPT: script.lines}, [*references, str(core)], output)
        repairs = list(script.repairs)
        if problems := [error.problem_in(lines) for path, lines in modules.items() for error in failures.get(path, ())]:
            break
        errors = failures.get(output / _SCRIPT, [])
        problems = [error.problem_in(script.lines) for error in errors]
        if not errors or not script.repair(errors):
            break
    if problems:
        raise RefusedError(problems, repairs=repairs)
    compiled = modules | {output / _SCRIPT: script.lines}
    for path, lines in compiled.items():
        request = {
            "cell": Cell(Language.FSHARP, tuple(lines)).for_host(),
            "assembly": str(output / "Script.dll"),
            "compiled": str(path),
            "files": loaded.for_host(),
            "references": references,
        }
        compiler.ask("Compiling.Relocator", request)
    used = assembly.info_of(output / "Script.dll").references
    for neighbour in (each for path in needs.references for each in _neighbours(Path(path), used)):
        if not (output / neighbour.name).exists():
            links.make(output / neighbour.name, neighbour)
    woven_for = replace(options, torchsharp=needs.torchsharp.assembly, references=())
    built = assembly.build(output / "Script.dll", woven_for, folder, absolute_names=True, directory=Path.cwd())
    for file in loaded.files:
        own = [line for lines in compiled.values() for line in lines if loaded.file_of(line.number) is file]
        numbered = [replace(line, number=line.number - file.offset) for line in own]
        fsharp_arguments.mark_omitted(folder / "sites.json", file.name, numbered)
    return replace(built, program=program, torchsharp=needs.torchsharp, notices=(), repairs=tuple(repairs))


def _neighbours(reference: Path, used: list[str]) -> list[Path]:
    """A library's own dependencies lie beside it."""
    if reference.stem not in used:
        return []
    return [reference] if reference.parent == files.HOST else [reference, *reference.parent.glob("*.dll")]


def _compile(
    sources: dict[Path, list[SourceLine]], references: list[str], output: Path
) -> dict[Path, list[FSharpError]]:
    """The errors in each file. Those that name none are the script's."""
    for path, lines in sources.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line.text}\n" for line in lines), encoding="utf-8-sig")
    flags = ["--nologo", "--target:exe", "--out:Script.dll", "--debug:portable", "--optimize-", "--tailcalls-"]
    flags += ["--noframework", "--targetprofile:netcore", "--simpleresolution", "--nocopyfsharpcore"]
    flags += ["--nowin32manifest", "--flaterrors", "--utf8output", "--preferreduilang:en-US", "--warn:0", "--fullpaths"]
    flags += ["--define:INTERACTIVE", "--define:DEBUG"]
    flags += [f"-r:{path}" for path in (*sdk.reference_assemblies(), *references)]
    command = [str(files.find_dotnet()), str(sdk.folder() / "FSharp" / "fsc.dll"), *flags, *map(str, sources)]
    try:
        done = subprocess.run(
            command, cwd=output, stdin=subprocess.DEVNULL, capture_output=True, timeout=compiler.PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise UsageError(f"the F# compiler took over {error.timeout:g} seconds. Make the program smaller.") from error
    said = (done.stdout + done.stderr).decode(errors="replace")
    errors: dict[Path, list[FSharpError]] = {}
    for file, line, column, code, message in dict.fromkeys(_ERROR.findall(said)):
        found = FSharpError(code, int(line or 1), int(column or 1), " ".join(message.replace("\x1d", " ").split()))
        errors.setdefault(Path(file) if Path(file) in sources else output / _SCRIPT, []).append(found)
    if done.returncode and not errors:
        if "Stack overflow" in said:
            raise UsageError("the program is nested too deeply for the F# compiler. Split its deepest expression.")
        raise InstallationError(f"the SDK's F# compiler failed. Install the .NET SDK again.\n{said[:2000]}")
    return errors
