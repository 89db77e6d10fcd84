"""The public members of a TorchSharp build, as ApiDescriber.cs lists them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program import compiler, toolchain
from sharpcheck.model import events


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
    build = files.find_torchsharp(torchsharp)
    # It refuses what is not TorchSharp.
    toolchain.version_of(build)
    answer = compiler.ask("Describing.ApiDescriber", list(map(str, (build.assembly, *files.companions(build)))))
    enums = {name: dict(choices) for name, choices in answer["enums"].items()}
    return msgspec.convert(answer | {"enums": enums}, Api)
