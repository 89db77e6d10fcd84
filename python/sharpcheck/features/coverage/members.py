"""The public members of a TorchSharp build, as ApiDescriber.cs lists them."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sharpcheck.capture.bridge import files
from sharpcheck.capture.bridge.runtime import Runtime
from sharpcheck.model import events
from sharpcheck.model.errors import InstallationError, UsageError
from sharpcheck.system import processes

_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class ApiParameter:
    name: str
    type: str
    csharp: str
    """The type as source code names it."""
    optional: bool
    default: Any
    by_ref: bool


@dataclass(frozen=True)
class ApiMember:
    """One overload of a method, a constructor or a property's accessor."""

    assembly: str
    type: str
    name: str
    is_static: bool
    is_tapped: bool
    is_accessor: bool
    is_retired: bool
    """It is marked as obsolete so that a call does not compile."""
    type_parameters: tuple[str, ...]
    ancestors: tuple[str, ...]
    parameters: tuple[ApiParameter, ...]
    returns: str

    @property
    def owner(self) -> str:
        return self.type.removeprefix("TorchSharp.")

    @property
    def path(self) -> str:
        return f"{self.owner}.{self.name.removeprefix('.')}"

    @property
    def signature(self) -> str:
        generic = f"<{','.join(self.type_parameters)}>" if self.type_parameters else ""
        return f"{self.path}{generic}({', '.join(f'{each.type} {each.name}' for each in self.parameters)})"

    @property
    def site(self) -> events.Site:
        """A call of this member, as the mapping would be asked about it."""
        parameters = tuple(
            events.Parameter(each.name, each.type, each.optional, False, None, each.by_ref) for each in self.parameters
        )
        kind: Any = "new" if self.name == ".ctor" else "static" if self.is_static else "virtual"
        return events.Site(0, 0, self.type, self.name, kind, parameters, self.returns, saved=[], zero_is_dtype=False)


@dataclass(frozen=True)
class Api:
    version: str
    members: tuple[ApiMember, ...]
    enums: dict[str, dict[str, int]]


def read_api(torchsharp: Path | None = None) -> Api:
    """.NET is started in a child, since a process can never unload it."""
    assembly = files.find_torchsharp(torchsharp).assembly
    process = processes.start("sharpcheck.features.coverage.members", str(assembly), stdout=subprocess.PIPE)
    try:
        output, _ = process.communicate(timeout=_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as expired:
        raise InstallationError(f"{assembly} was not read within {_PATIENCE_SECONDS} seconds.") from expired
    finally:
        processes.stop(process)
    if process.returncode:
        raise InstallationError(
            f"reading {assembly} ended with {processes.describe_exit(process.returncode)}. Run `sharpcheck doctor`."
        )
    answer = json.loads(output)
    if "error" in answer:
        raise (UsageError if answer["is_usage"] else InstallationError)(answer["error"])
    enums = {name: dict(choices) for name, choices in answer["enums"].items()}
    return msgspec.convert(answer | {"enums": enums}, Api)


def _describe(assembly: Path) -> str:
    try:
        return Runtime().describe_api(files.find_torchsharp(assembly))
    except (UsageError, InstallationError) as error:
        return json.dumps({"error": str(error), "is_usage": isinstance(error, UsageError)})


if __name__ == "__main__":
    processes.tie_to_parent()
    print(_describe(Path(sys.argv[1])), flush=True)
    os._exit(0)
