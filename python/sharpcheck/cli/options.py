"""Makes a command's flags from the definition of the options, and reads them back."""

import argparse
from dataclasses import fields
from typing import Any

from sharpcheck.model.options import OPTIONS_OF, Options, flag_of, options_for
from sharpcheck.report.formats import FORMATS
from sharpcheck.system import memory


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    for option in fields(Options):
        if option.name not in OPTIONS_OF[command] or not option.metadata:
            continue
        settings: dict[str, Any] = {"dest": option.name, "default": option.default, **option.metadata}
        if option.name == "torchsharp":
            settings["action"] = _Build
            settings["help"] += "; give it twice to report what the second build fixes" * (command == "compare")
            parser.set_defaults(before=None)
        elif option.default == ():
            settings |= {"action": "append", "default": []}
        elif option.default is False:
            settings["action"] = "store_true"
        else:
            settings["type"] = {"N": int, "SECONDS": float, "N|real": _devices}.get(settings["metavar"], str)
        parser.add_argument(flag_of(option.name), **settings)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", *FORMATS), default="text", help="the report's format")
    parser.add_argument(
        "--output", dest="report_file", metavar="FILE", help="write the report to this file, and print it as text too"
    )


def options_in(given: argparse.Namespace, **more: Any) -> Options:
    chosen = {name: value for name, value in vars(given).items() if name in OPTIONS_OF[given.command]}
    for name in ("max_memory", "gpu_memory"):
        if chosen.get(name) is not None:
            chosen[name] = memory.parse(chosen[name], f"--{name.replace('_', '-')}")
    return options_for(given.command, chosen, **more)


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
