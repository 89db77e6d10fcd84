"""Asks the mapping about each member."""

import enum
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from sharpcheck.engine.mapping import TABLE, Effect, distributions, optimizers, schedulers
from sharpcheck.engine.mapping.convention import Convention, lookup
from sharpcheck.engine.twins.errors import NoCounterpart, Unmapped
from sharpcheck.features.coverage.members import Api, ApiMember

OUTSIDE_TRAINING = "other"
VISION = "TorchVision"

# The first pattern that matches a member's signature decides.
_AREAS = {
    OUTSIDE_TRAINING: r"torch\.(jit|export|hub|backends|Storage|utils\.tensorboard)\b|(Utils|Data)\.|ExportedProgram"
    r"|Modules\.SummaryWriter|IProgressBar",
    "save and load": r"[\w.]*\.(save|load|Save|Load|\w*StateDict|save_state_dict|Create|\w+Bytes\w+Stream)[(<]"
    r"|[\w.]*(\.State|OptimizerState|StateDictionary)\.|Modules\.OptimizerHelper\.(load_)?state_dict",
    "data": r"torch\.utils\.data|Modules\.\w*(DataLoader|Dataset)",
    "schedulers": r"torch\.optim\.lr_scheduler",
    "optimizers": r"torch\.optim|[\w.]*(ParamGroup|Options)\.",
    "distributions": r"torch\.distributions",
    "autograd": r"torch\.autograd|AnomalyMode",
    "linalg": r"torch\.linalg",
    "fft": r"torch\.fft",
    "special": r"torch\.special",
    "nn.functional": r"torch\.nn\.functional",
    "nn.init": r"torch\.nn\.init",
    "nn.utils": r"torch\.nn\.utils",
    "nn": r"torch\.nn\.|Modules\.|\w*Loss|ModuleExtensionMethods",
    "Tensor": r"torch\.Tensor\.|TensorExtensionMethods",
    "torch": r"",
}

# C# classes that have no namesake in PyTorch, and a class there that stands for them.
_STAND_INS: dict[str, type] = {
    "Convolution": nn.Conv2d,
    "ConvolutionTranspose": nn.ConvTranspose2d,
    "NormBase": nn.BatchNorm2d,
    "PadBase": nn.ConstantPad2d,
    "Loss": nn.MSELoss,
    "WeightedLoss": nn.NLLLoss,
    "IModule": nn.Module,
    "HookableModule": nn.Module,
    "ScriptModule": object,  # nothing makes a twin of one
    "HookableScriptModule": object,
    "ParamGroup": dict,
    "Options": dict,
    "OptimizerOptions": dict,
    "ILearningRateController": dict,
    "IMomentum": dict,
    "IBetas": dict,
    "Tensor": torch.Tensor,
    "Generator": torch.Generator,
    "AutogradContext": torch.autograd.function.FunctionCtx,
    "HookRemover": torch.utils.hooks.RemovableHandle,
    "Distribution": torch.distributions.Normal,
    "Constraint": torch.distributions.constraints.Constraint,
    "Transform": torch.distributions.ExpTransform,
}


class Status(enum.StrEnum):
    MAPPED = "mapped"
    NO_COUNTERPART = "no counterpart"
    NOT_MAPPED = "not mapped"


@dataclass(frozen=True)
class Classified:
    member: ApiMember
    area: str
    status: Status
    reason: str | None = None


def classify(api: Api) -> list[Classified]:
    return [Classified(member, _area(member), *_status(member)) for member in api.members]


def _area(member: ApiMember) -> str:
    if member.assembly == VISION:
        return VISION
    # The classes under `Modules` belong where their ancestors do.
    for area in ("optim", "distributions"):
        if any(f".torch.{area}." in each for each in member.ancestors) and member.owner.startswith("Modules."):
            return "save and load" if "state_dict" in member.name else "optimizers" if area == "optim" else area
    return next(area for area, pattern in _AREAS.items() if re.match(pattern, member.signature))


def _status(member: ApiMember) -> tuple[Status, str | None]:
    for pattern, reason in _without_counterpart():
        if pattern.match(member.signature):
            return Status.NO_COUNTERPART, reason
    if member.is_retired:
        return Status.NO_COUNTERPART, "it is obsolete, and a call to it does not compile"
    # A call of an override names the method of TorchSharp's that it replaces.
    if not member.is_tapped and member.name != "forward":
        if member.assembly == VISION and member.is_static:
            return Status.NOT_MAPPED, "only the calls inside it are compared"
        return Status.NO_COUNTERPART, "it builds an argument, manages memory or prints, and computes nothing"
    kind = _twin_class(member)
    try:
        rule = TABLE.find(member.site, None, _blank(kind))
        if isinstance(rule.run, Convention):
            rule.run.resolve(member.site, kind)
        elif TABLE.is_catch_all(rule) and rule.effect is not Effect.HOUSEKEEPING:
            raise Unmapped("its row stands for any name, and cannot show that PyTorch has this one")
    except Unmapped as obstacle:
        return Status.NO_COUNTERPART if isinstance(obstacle, NoCounterpart) else Status.NOT_MAPPED, str(obstacle)
    if rule.effect is Effect.HOUSEKEEPING:
        return Status.NO_COUNTERPART, "it concerns only .NET, or the one libtorch that both sides share"
    return Status.MAPPED, None


def _twin_class(member: ApiMember) -> type:
    """The PyTorch class of the objects that this member is called on."""
    if not member.site.has_receiver:
        return type(None)
    finders = (lambda name: lookup(name, nn), optimizers.class_named, schedulers.class_named, distributions.class_named)
    for ancestor in (member.type, *member.ancestors):
        name = ancestor.rpartition(".")[2]
        if name in _STAND_INS:
            return _STAND_INS[name]
        for find in finders:
            with suppress(Unmapped):
                if isinstance(found := find(name), type):
                    return found
    return object


def _blank(kind: type) -> object:
    """The table tells families apart by the class of a twin, so one that was never initialised will do."""
    return None if issubclass(kind, torch.Tensor | None) else cast(Any, kind).__new__(kind)


@cache
def _without_counterpart() -> list[tuple[re.Pattern[str], str]]:
    groups = tomllib.loads(Path(__file__).with_name("no_counterpart.toml").read_text(encoding="utf-8"))["group"]
    return [(re.compile(translate(each)), group["reason"]) for group in groups for each in group["members"]]
