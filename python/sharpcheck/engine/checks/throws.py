"""Compares the two sides of a call when either has thrown."""

import re
from dataclasses import dataclass, replace

import torch

from sharpcheck.engine.checks import optimizers, provenance, stand_ins
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.checks.file_formats import WrongFile
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins.coroutine import Raised
from sharpcheck.engine.twins.errors import Unmapped, UsesDisposed
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_FILE_ERRORS = frozenset(
    f"{name}Exception"
    for name in ("IO", "DirectoryNotFound", "FileNotFound", "PathTooLong", "UnauthorizedAccess", "ObjectDisposed")
)
_NATIVE_FILE_ERROR = re.compile(r"does not exist|cannot be opened|open file failed|not writable|Parameter 'path'")


@dataclass(frozen=True)
class Throw:
    """What is known of an exception that TorchSharp threw, in case the program does not catch it."""

    site: events.Site
    in_pytorch: str
    devices: tuple[str, ...] = ()
    cause: events.Site | None = None
    """The call that left a grad behind, if that is why."""


def unjudged(site: events.Site, obstacle: Unmapped, wrong: WrongFile | None) -> Throw:
    if wrong is not None:
        return Throw(site, wrong.advice)
    if isinstance(obstacle, UsesDisposed):
        return Throw(site, "It is given a tensor that has been disposed. PyTorch has no such thing.")
    return Throw(site, f"It is not known whether PyTorch throws too: {obstacle}.")


def judge_wrong_loader(comparison: Comparison, wrong: WrongFile, error: events.Thrown) -> Throw:
    comparison.add(replace(only_in_csharp(error), notes=(wrong.advice,)))
    return Throw(comparison.site, wrong.advice)


def only_in_csharp(error: events.Thrown) -> Draft:
    return Draft(Code.ONLY_TORCHSHARP_THROWS, "exception", _describe(error.type, error.message), "none")


def only_in_pytorch(error: Exception) -> Draft:
    return Draft(Code.ONLY_PYTORCH_THROWS, "exception", "none", _describe_own(error))


def is_about_disposal(error: events.Thrown) -> bool:
    return "Tensor invalid -- empty handle" in error.message


def judge_csharp_throw(comparison: Comparison, call: TwinCall, error: events.Thrown) -> Throw:
    devices = tuple(provenance.explain_devices(call.invocation, list(comparison.upstream.leaves.values())))
    if not isinstance(call.state, Raised):
        draft = only_in_csharp(error)
        if isinstance(call.invocation.receiver, torch.optim.Optimizer):
            draft.cause = optimizers.move_since_last_call(call.invocation.receiver)
        comparison.add(draft)
        return Throw(comparison.site, "PyTorch does not throw here.", devices)
    if isinstance(call.state.error, Unmapped):
        return Throw(comparison.site, "The two sides had already differed in this call.", devices)
    involved = (*comparison.upstream.leaves.values(), *tensors_in(comparison.inputs))
    if devices and (cause := next((site for each in involved if (site := notes_of(each).stranded_at)), None)):
        # The twin throws only because it has taken over the C# state.
        return Throw(
            comparison.site,
            f"PyTorch would not throw: it had moved the gradients at line {cause.line}.",
            devices,
            cause,
        )
    return Throw(comparison.site, f"PyTorch throws too: {_describe_own(call.state.error)}", devices)


def judge_pytorch_throw(comparison: Comparison, call: TwinCall, error: Exception, event: events.Return) -> None:
    if isinstance(error, Unmapped):
        return
    draft = only_in_pytorch(error)
    made = event.arguments[0] if meaning_of(comparison.site).adds_param_group else event.result
    if isinstance(made, events.OptimizerView):
        draft.notes = tuple(stand_ins.for_optimizer(call.invocation, made))
    elif isinstance(made, events.ObjectView) and call.rule.effect is Effect.SCHEDULE:
        stand_ins.for_scheduler(call, made)
    comparison.add(draft)


def abort_where_pytorch_throws(error: Exception) -> Draft:
    return Draft(Code.ABORT, "exception", "the process ends", _describe_own(error))


def is_about_the_file(error: events.Thrown) -> bool:
    """PyTorch's save would fail there too."""
    return error.type in _FILE_ERRORS or bool(_NATIVE_FILE_ERROR.search(error.message))


def without_native_stack(message: str) -> str:
    """libtorch appends its own stack trace to a message."""
    return message.partition("\nException raised from")[0].strip()


def _describe_own(error: Exception) -> str:
    # A KeyError's own text is the repr of its message.
    return _describe(type(error).__name__, str(error.args[0] if type(error) is KeyError and error.args else error))


def _describe(kind: str, message: str) -> str:
    lines = without_native_stack(message).splitlines()
    return f"{kind}: {' '.join(line.strip() for line in lines[:3])}"
