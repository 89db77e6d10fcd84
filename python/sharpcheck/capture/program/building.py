"""Chooses how to build what the user has given."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.program import assembly, captures, project, sdk, single_file, suite_filters
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.dependencies import dependencies_of
from sharpcheck.capture.program.suite_kinds import framework_of
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import NoticeKind, Repair

_OBJECT_MODEL = "Microsoft.VisualStudio.TestPlatform.ObjectModel"


def build(
    program: str, options: Options, folder: Path, *, allow_suite: bool = False, like: Built | None = None
) -> Built:
    """Raises RefusedError or UsageError for what is wrong with the program."""
    if options.filter is not None:
        # Before the build, which may be long.
        suite_filters.parse(options.filter)
    path = Path(program)
    if _is_project(path):
        return _build_project(project.project_in(path), options, folder, allow_suite)
    if _is_assembly(path):
        return replace(_build_assembly(path, path.absolute().parent, options, folder, allow_suite), program=program)
    _refuse_suite_options(options)
    built = single_file.build(program, options, folder)
    if like is None:
        return captures.chosen_for(built, options, Path.cwd())
    return replace(built, torchsharp=like.torchsharp, capture=like.capture, libtorch=like.libtorch)


def directory_of(program: StrPath) -> Path:
    """Where the search for its nuget.config starts."""
    path = Path(program)
    with suppress(UsageError, OSError):
        if _is_project(path):
            return project.project_in(path).absolute().parent
        if _is_assembly(path) and path.is_file():
            return path.absolute().parent
    return Path.cwd()


def _is_project(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (*project.SUFFIXES, *project.SOLUTIONS)


def _is_assembly(path: Path) -> bool:
    return path.suffix.lower() == ".dll"


def _build_project(path: Path, options: Options, folder: Path, allow_suite: bool) -> Built:
    dll = project.build(path, project.chosen_properties(options))
    built = _build_assembly(dll, path.absolute().parent, options, folder, allow_suite)
    repairs = built.repairs
    if (foreign := project.foreign_packages(dll)) and not dependencies_of(dll).libtorch.files:
        instead = f"took libtorch {built.version.libtorch} for this system"
        repairs += (Repair(f"{instead}, in place of {' and '.join(foreign)}"),)
    notices = (
        replace(each, file=str(path)) if each.kind is NoticeKind.REAL_DEVICES else each for each in built.notices
    )
    settings = project.run_settings(path, dll)
    # A folder goes by the name of its project, so that a baseline serves for both.
    return replace(built, program=str(path), repairs=repairs, notices=tuple(notices), run_settings=settings)


def _build_assembly(dll: Path, directory: Path, options: Options, folder: Path, allow_suite: bool) -> Built:
    info = assembly.info_of(dll)
    framework = framework_of(dll, info)
    if framework is None:
        _refuse_suite_options(options)
        if not info.has_entry_point:
            raise UsageError("this is a library, with no Main and no tests. Give a program or a suite that uses it.")
    elif not allow_suite:
        raise UsageError("this is a test suite, and not one program. Use `sharpcheck compare`, or `compare_tests`.")
    if framework == "mstest" and _OBJECT_MODEL not in dependencies_of(dll).managed:
        # A suite for Microsoft.Testing.Platform alone lacks what its adapter is driven through.
        options = replace(options, references=(*options.references, sdk.folder() / f"{_OBJECT_MODEL}.dll"))
    return replace(assembly.build(dll, options, folder, directory=directory), framework=framework)


def _refuse_suite_options(options: Options) -> None:
    if options.filter is not None:
        raise UsageError("--filter chooses among the tests of a suite, and this is a program. Leave it out.")
    if options.settings is not None:
        raise UsageError("--settings is for the tests of a suite, and this is a program. Leave it out.")
