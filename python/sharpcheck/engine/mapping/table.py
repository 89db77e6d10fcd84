"""The rows of the mapping, and how one is found for a call."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins import vision
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.scripts import Scripted
from sharpcheck.engine.twins.twin_globals import ModeScope
from sharpcheck.model import events

Run: TypeAlias = Callable[[Invocation], Any]


class Effect(enum.Enum):
    """What a call does, where that decides how it is checked."""

    COMPUTE = enum.auto()
    MOVE = enum.auto()
    ZERO_GRAD = enum.auto()
    BACKWARD = enum.auto()
    STEP = enum.auto()
    SCHEDULE = enum.auto()
    SET_MODES = enum.auto()
    SEED = enum.auto()
    SAVE = enum.auto()
    HOUSEKEEPING = enum.auto()
    """It neither computes nor changes anything that PyTorch has, and is not counted."""


class ResultKind(enum.Enum):
    """How a call's result relates to the twin's."""

    EQUAL = enum.auto()
    UNINITIALISED = enum.auto()
    """Its values mean nothing yet."""
    SUCCESSOR = enum.auto()
    """It takes the place of the twin that its C# tensor had."""
    SHARES_MEMORY = enum.auto()
    """The program can now write to the tensor that the call takes or makes, with no call."""
    SAMPLE = enum.auto()
    """It is drawn from a distribution, by whatever method."""
    UNRELATED = enum.auto()
    """Only the call's effects are compared."""


def _is_given_a_delegate(call: Invocation) -> bool:
    return any(argument.type.startswith(("Func", "Action")) and argument.value for argument in call.arguments)


@dataclass(frozen=True)
class Rule:
    run: Run
    effect: Effect = Effect.COMPUTE
    outcome: ResultKind = ResultKind.EQUAL
    calls_back: Callable[[Invocation], bool] = _is_given_a_delegate
    needs_content: bool = False
    """It runs after the C# call, to be given the bytes that the call read or wrote, or what it drew."""
    is_vision: bool = False
    """torchvision computes its result, or makes the object that will."""
    is_open: bool = False
    """It stands for any name or any class, which it then looks up in PyTorch."""

    @property
    def only_computes(self) -> bool:
        return self.effect is Effect.COMPUTE and self.outcome is ResultKind.EQUAL and not self.needs_content

    @property
    def calls_back_only_delegates(self) -> bool:
        return self.calls_back is _is_given_a_delegate


def always(call: Invocation) -> bool:
    return True


def never(call: Invocation) -> bool:
    return False


# A call is also looked up under the family of its receiver's twin, whichever C# class declares the method.
_FAMILIES: tuple[tuple[type, str], ...] = (
    (Scripted, "Script"),
    (torch.nn.Module, "Module"),
    (torch.optim.Optimizer, "Optimizer"),
    (torch.optim.lr_scheduler.LRScheduler, "Scheduler"),
    (torch.distributions.Distribution, "Distribution"),
    (dict, "ParamGroup"),
    (ModeScope, "ModeScope"),
    (vision.Transform, "Transform"),
    (vision.Container, "Container"),
    (vision.Drawing, "Drawing"),
)
_FAMILY_OF_VIEW = {events.ModuleView: "Module", events.OptimizerView: "Optimizer"}


class Table:
    """Rows are keyed by an owner and a name. An owner is a C# class without `TorchSharp.`, or a family.

    The name `*` is the owner's convention, for all names without a row.
    """

    def __init__(self) -> None:
        self._rules: dict[tuple[str, str], Rule] = {}
        self._found: dict[tuple[str, str, type, type], Rule] = {}

    def add(self, owners: str, names: str, run: Run, **traits: Any) -> None:
        """Both `owners` and `names` may list several, with spaces between."""
        for owner in owners.split():
            for name in names.split():
                self._put((owner, name), Rule(run, is_open="*" in owner + name, **traits))

    def row(self, owners: str, names: str, **traits: Any) -> Callable[[Run], Run]:
        def register(run: Run) -> Run:
            self.add(owners, names, run, **traits)
            return run

        return register

    def merge(self, other: "Table") -> None:
        for key, rule in other._rules.items():
            self._put(key, rule)

    def find(self, site: events.Site, receiver: events.Value, twin: Any) -> Rule:
        key = (site.type, site.name, type(receiver), type(twin))
        return self._found.get(key) or self._found.setdefault(key, self._search(site, receiver, twin))

    def _search(self, site: events.Site, receiver: events.Value, twin: Any) -> Rule:
        owners = [site.type.removeprefix("TorchSharp.")]
        owners += [family for kind, family in _FAMILIES if isinstance(twin, kind)]
        if type(receiver) in _FAMILY_OF_VIEW:
            owners.append(_FAMILY_OF_VIEW[type(receiver)])
        owners.append(owners[0].rpartition(".")[0] + ".*")
        for name in (site.name, "*"):
            for owner in owners:
                if (owner, name) in self._rules:
                    return self._rules[owner, name]
        raise Unmapped("it has no mapping to PyTorch")

    def is_catch_all(self, rule: Rule) -> bool:
        return any(name == "*" and known is rule for (_, name), known in self._rules.items())

    def _put(self, key: tuple[str, str], rule: Rule) -> None:
        assert key not in self._rules, f"two rows for {key}"
        self._rules[key] = rule
        self._found.clear()
