"""Finds the programs and the suites of a solution that use TorchSharp, from what a restore says of its projects."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sharpcheck.capture.program import compiler, project, source
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.system import scratch

_TEST_HOST = re.compile(r"microsoft\.net\.test\.sdk|microsoft\.testing\.platform|xunit\.v3\.core.*|nunitlite")
_TEST_FRAMEWORK = re.compile(r"xunit\.core|nunit|mstest\.testadapter")
# A project for Windows is restored on any system, and without the packs that only its build would need.
_SURVEY = {
    "SharpCheckSurvey": "true",
    "EnableWindowsTargeting": "true",
    "EnableTargetingPackDownload": "false",
    "EnableRuntimePackDownload": "false",
    "UseAppHost": "false",
}


@dataclass(frozen=True)
class Member:
    path: Path
    is_suite: bool | None = None
    """None if it could not be restored. Its build will say why."""
    why_left_out: str | None = None


@dataclass(frozen=True)
class _Restored:
    output_type: str
    is_test_project: str
    names: set[str]
    """Of its packages, however indirect, and of the assemblies that it references itself. They are in lower case."""
    projects: list[Path]


def solution_in(given: StrPath) -> Path | None:
    """A folder stands for its solution, unless it holds only one project."""
    path = Path(given)
    if not path.is_dir():
        return path if path.suffix.lower() in project.SOLUTIONS else None
    if len(list(project.projects_under(path))) == 1:
        return None
    # `dotnet sln migrate` leaves the .sln beside the .slnx.
    found = {each.stem: each for each in sorted(path.glob("*")) if each.suffix.lower() in (".sln", ".slnx")}
    if len(found) > 1:
        raise UsageError(f"{path} holds {len(found)} solutions. Give one: {', '.join(map(str, found.values()))}.")
    return next(iter(found.values()), None)


def members_of(solution: Path, options: Options) -> list[Member]:
    """In the solution's order."""
    listed = _listed_in(solution)
    wanted = [path for path, reason in listed.items() if reason is None]
    with scratch.folder() as folder:
        properties = _SURVEY | project.chosen_properties(replace(options, solution=solution))
        failed = []
        if wanted and not project.restores(solution, properties, folder):
            failed = [path for path in wanted if not (path.is_file() and project.restores(path, properties, folder))]
        restored = dict(map(_read_survey, sorted(folder.glob("obj/*/*.survey"))))
    return [
        Member(path, why_left_out=reason) if reason or path in failed else _judged(path, restored)
        for path, reason in listed.items()
    ]


def _listed_in(solution: Path) -> dict[Path, str | None]:
    if not solution.is_file():
        raise UsageError(f"there is no file {solution}. Check the path.")
    try:
        if solution.suffix.lower() == ".slnf":
            chosen = json.loads(source.read_source(solution))["solution"]
            whole = _beside(solution, chosen["path"])
            kept = {_beside(whole, each) for each in chosen["projects"]}
            return {path: reason for path, reason in _listed_in(whole).items() if path in kept}
        entries = compiler.ask("Assemblies.SolutionReader", str(solution.absolute()))
    except (UsageError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{solution} is a solution that cannot be read: {error}") from error
    paths = {_beside(solution, each["path"]): each["is_built"] for each in entries}
    return {
        path: None if is_built else "not built by the solution"
        for path, is_built in paths.items()
        if path.suffix.lower() in project.SUFFIXES
    }


def _beside(file: Path, path: str) -> Path:
    return Path(os.path.normpath(file.parent / path.replace("\\", "/")))


def _read_survey(note: Path) -> tuple[Path, _Restored]:
    """project.targets writes it."""
    path, output_type, is_test_project, *references = (
        line.partition("=")[2] for line in note.read_text(encoding="utf-8-sig").splitlines()
    )
    libraries = {}
    # A project in the old format has none.
    with suppress(FileNotFoundError):
        libraries = json.loads(note.with_name("project.assets.json").read_bytes())["libraries"]
    names = {name.partition("/")[0] for name in libraries}
    names |= {re.split(r"[\\/]", each)[-1].partition(",")[0].removesuffix(".dll") for each in references}
    projects = [_beside(Path(path), each["msbuildProject"]) for each in libraries.values() if "msbuildProject" in each]
    return Path(path).resolve(), _Restored(
        output_type.lower(), is_test_project.lower(), {name.lower() for name in names}, projects
    )


def _judged(path: Path, restored: dict[Path, _Restored]) -> Member:
    if (own := restored.get(path.resolve())) is None:
        return Member(path)
    used = (restored.get(each.resolve(), own) for each in (path, *own.projects))
    if not any("torchsharp" in each.names for each in used):
        return Member(path, why_left_out="no TorchSharp")
    is_library = not own.output_type.endswith("exe")
    is_suite = any(_TEST_HOST.fullmatch(name) or (is_library and _TEST_FRAMEWORK.fullmatch(name)) for name in own.names)
    if is_library and (not is_suite or own.is_test_project == "false"):
        return Member(path, why_left_out="a library")
    return Member(path, is_suite)
