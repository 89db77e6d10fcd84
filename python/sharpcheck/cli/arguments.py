"""The commands and their options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from sharpcheck.cli import replay, repro
from sharpcheck.cli.options import add_options, add_report_options
from sharpcheck.model.options import OPTIONS_OF
from sharpcheck.model.version import VERSION
from sharpcheck.report.escaping import printable

_EXIT_CODES = """exit codes:
  0  agrees     no difference that counts as an error
  1  differs    at least one error that is not accepted
  2  refused    wrong usage, or input that cannot be read or compiled
  3  failed     no difference, but the program threw, crashed or hit a limit
  4  broken     a fault in sharpcheck or its installation
  5  unchecked  no error, but nothing was compared, or a call that computes could not be compared"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    own, passed_on = list(argv), []
    if "--" in own:
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    options = _parser().parse_args(own)
    options.arguments = passed_on
    return options


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="sharpcheck", description="Runs a TorchSharp program beside PyTorch, and reports where the two differ."
    )
    parser.add_argument("--version", action="version", version=f"sharpcheck {VERSION}")
    commands: Any = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_Command)
    for name, purpose, epilog in (
        ("compare", "run programs on TorchSharp, and compare each call with PyTorch", _EXIT_CODES),
        ("run", "run programs on virtual GPUs, without comparing", None),
    ):
        usage = f"sharpcheck {name} PROGRAM... [options] [-- program arguments]"
        command = commands.add_parser(name, help=purpose, description=purpose, usage=usage, epilog=epilog)
        command.add_argument(
            "programs", nargs="+", metavar="PROGRAM", help="a source file, a project, a .dll, or - for stdin"
        )
        add_report_options(command)
        command.add_argument("--watch", action="store_true", help="run again whenever a file is saved")
    replay.add_command(commands)
    repro.add_command(commands)
    explain = commands.add_parser("explain", help="describe a finding code or a known difference")
    explain.add_argument("name", nargs="?", metavar="NAME", help="such as SC2001; without it, all are listed")
    coverage = commands.add_parser("coverage", help="list the TorchSharp members that can be compared with PyTorch")
    coverage.add_argument(
        "--format", choices=("text", "json"), default="text", help="the output format; json lists every member"
    )
    coverage.add_argument(
        "--list",
        choices=("not-mapped", "no-counterpart", "mapped", "all", "none"),
        default="not-mapped",
        help="which members to list before the totals",
    )
    commands.add_parser("doctor", help="check the installation")
    for name in OPTIONS_OF:
        add_options(commands.choices[name], name)
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


class _Command(_Parser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **settings)
