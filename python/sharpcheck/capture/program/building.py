"""Chooses how to build what the user has given."""

from dataclasses import replace
from pathlib import Path

from sharpcheck.capture.program import assembly, captures, project, single_file, suite_filters
from sharpcheck.capture.program.built import Built
from sharpcheck.capture.program.suite_kinds import xunit_version
from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import Options
from sharpcheck.model.report import NoticeKind


def build(program: str, options: Options, folder: Path, *, allow_suite: bool = False) -> Built:
    """Raises RefusedError or UsageError for what is wrong with the program."""
    if options.filter is not None:
        # Before the build, which may be long.
        suite_filters.parse(options.filter)
    path = Path(program)
    if path.is_dir() or path.suffix.lower() in (*project.SUFFIXES, *project.SOLUTIONS):
        # A folder goes by the name of its project, so that a baseline serves for both.
        path = project.project_in(path)
        program, dll = str(path), project.build(path)
    elif path.suffix.lower() == ".dll":
        dll = path
    else:
        _refuse_filter(options)
        return captures.chosen_for(single_file.build(program, options, folder), options, Path.cwd())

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
    built = assembly.build(dll, options, folder, directory=path.absolute().parent)
    notices = tuple(
        replace(each, file=program) if each.kind is NoticeKind.REAL_DEVICES else each for each in built.notices
    )
    return replace(built, program=program, xunit=xunit, notices=notices)


def _refuse_filter(options: Options) -> None:
    if options.filter is not None:
        raise UsageError("--filter chooses among the tests of an xunit project, and this is a program. Leave it out.")
