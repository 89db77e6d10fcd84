"""Chooses how to build what the user has given."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.program import assembly, captures, project, single_file, suite_filters, toolchain
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.dependencies import dependencies_of
from sharpcheck.capture.program.suite_kinds import xunit_version
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options, StrPath
from sharpcheck.model.report import NoticeKind, Repair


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
    _refuse_filter(options)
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
    dll = project.build(path, toolchain.version_in(options.torchsharp), real_devices=options.devices == "real")
    built = _build_assembly(dll, path.absolute().parent, options, folder, allow_suite)
    repairs = built.repairs
    if (foreign := project.foreign_packages(dll)) and not dependencies_of(dll).libtorch.files:
        instead = f"took libtorch {built.version.libtorch} for this system"
        repairs += (Repair(f"{instead}, in place of {' and '.join(foreign)}"),)
    notices = (
        replace(each, file=str(path)) if each.kind is NoticeKind.REAL_DEVICES else each for each in built.notices
    )
    # A folder goes by the name of its project, so that a baseline serves for both.
    return replace(built, program=str(path), repairs=repairs, notices=tuple(notices))


def _build_assembly(dll: Path, directory: Path, options: Options, folder: Path, allow_suite: bool) -> Built:
    info = assembly.info_of(dll)
    xunit = xunit_version(dll, info)
    if xunit is None:
        _refuse_filter(options)
        if not info.has_entry_point:
            raise UsageError(
                "this is a library, with no Main and no xunit tests. Give a program or a suite that uses it."
            )
    elif not allow_suite:
        raise UsageError("this is a test suite, and not one program. Use `sharpcheck compare`, or `compare_tests`.")
    return replace(assembly.build(dll, options, folder, directory=directory), xunit=xunit)


def _refuse_filter(options: Options) -> None:
    if options.filter is not None:
        raise UsageError("--filter chooses among the tests of an xunit project, and this is a program. Leave it out.")
