"""The commands and their options."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import sharpcheck
from sharpcheck.cli import replay, repro
from sharpcheck.cli.printing import FORMATS
from sharpcheck.options import DEFAULT_DEVICES
from sharpcheck.report.escaping import printable

_EXIT_CODES = """exit codes:
  0  agrees     no error
  1  differs    at least one error that is not accepted
  2  refused    wrong usage, or input that cannot be read or compiled
  3  failed     no difference, but the program threw, crashed or hit a limit
  4  broken     sharpcheck's own fault, or its installation's
  5  unchecked  no error, but nothing was compared, or something was computed that could not be"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    own, passed_on = list(argv), []
    if "--" in own:
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    options = _parser().parse_args(own)
    options.arguments = passed_on
    return options


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="sharpcheck", description=(sharpcheck.__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("--version", action="version", version=f"sharpcheck {sharpcheck.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose, epilog in (
        ("compare", "run programs on TorchSharp, and compare each call with PyTorch", _EXIT_CODES),
        ("run", "run programs on virtual GPUs, with no oracle", None),
    ):
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            usage=f"sharpcheck {name} PROGRAM... [options] [-- program arguments]",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_argument(
            "programs", nargs="+", metavar="PROGRAM", help="a file of code, - for stdin, a project or a .dll"
        )
        command.add_argument("--filter", metavar="EXPRESSION", help="the tests of a suite to run, as for `dotnet test`")
        add_report_options(command)
        command.add_argument("--timeout", type=float, metavar="SECONDS", help="the limit for each program or test")
        command.add_argument("--max-memory", metavar="SIZE", help="the limit for each program or test, such as 4G")
        command.add_argument("--watch", action="store_true", help="run again whenever a file is saved")
        command.add_argument(
            "--reference", action="append", default=[], metavar="DLL", help="another assembly that the programs use"
        )
        command.add_argument("--ranks", type=int, metavar="N", help="run in N processes, on torch.distributed")
        _add_machine_options(command)
        if name == "compare":
            command.add_argument("--steps", type=int, metavar="N", help="stop each program after N optimizer steps")
            command.add_argument("--trace", metavar="FILE", help="save the run there, for `sharpcheck replay`")
            command.add_argument("--against", metavar="FILE.py", help="compare a port with its Python original too")
            command.add_argument(
                "--map", action="append", default=[], metavar="PORT=ORIGINAL", help="pair modules or parameters by hand"
            )
            add_gate_options(command)
    command = commands.add_parser("replay", help="check a saved run again, with no .NET", allow_abbrev=False)
    for add in (replay.add_arguments, add_report_options, add_gate_options):
        add(command)
    _add_machine_options(repro.add_command(commands))
    explain = commands.add_parser("explain", help="tell what a code or a known difference means", allow_abbrev=False)
    explain.add_argument("name", nargs="?", metavar="NAME", help="such as SC2001; without it, all are listed")
    coverage = commands.add_parser("coverage", help="show which TorchSharp members are mapped", allow_abbrev=False)
    coverage.add_argument("--format", choices=("text", "json"), default="text", help="JSON lists every member")
    coverage.add_argument(
        "--list",
        choices=("not-mapped", "no-counterpart", "mapped", "all", "none"),
        default="not-mapped",
        help="the members that the text lists before its totals",
    )
    _add_build_option(coverage)
    _add_machine_options(commands.add_parser("doctor", help="check the installation", allow_abbrev=False))
    return parser


def add_report_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--format", choices=FORMATS, default="text", help="the report's form")
    command.add_argument("--output", metavar="FILE", help="write the report there, and show it as text as well")


def add_gate_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--strict", action="store_true", help="fail on warnings (1) and on unchecked calls (5)")
    command.add_argument("--baseline", metavar="FILE", help="accept the findings that this file records")
    command.add_argument("--update-baseline", action="store_true", help="record this run's findings in the baseline")


def _add_machine_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--devices",
        type=_devices,
        default=DEFAULT_DEVICES,
        metavar="N|real",
        help=f"N virtual GPUs ({DEFAULT_DEVICES} by default), or the machine's real ones",
    )
    _add_build_option(command)


def _add_build_option(command: argparse.ArgumentParser) -> None:
    twice = "; given twice, tell what the second has fixed" if command.prog.endswith(" compare") else ""
    command.add_argument(
        "--torchsharp",
        action=_Build,
        metavar="BUILD",
        help=f"a TorchSharp.dll, its folder, a built checkout or a NuGet version{twice}",
    )
    command.set_defaults(before=None)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


class _Build(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, build: object, *_: object) -> None:
        if given.before is not None or (given.torchsharp is not None and not parser.prog.endswith(" compare")):
            parser.error("--torchsharp can be given once, or to `compare` twice: before a fix, and after it")
        given.before, given.torchsharp = given.torchsharp, build


def _devices(text: str) -> int | str:
    if text == "real":
        return text
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a number of virtual GPUs, or 'real', not {text!r}")
    return int(text)
