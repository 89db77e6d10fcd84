"""Holds each call of one of TorchVision's modules to torchvision's, run on the same input, weights and draws."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from sharpcheck.engine.checks import throws, values, vision_models
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import twin_globals as shared
from sharpcheck.engine.twins.coroutine import Finished, Raised, attempt
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.insides import TF32_ROUNDING
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code, Severity

_RESULT = "result"
# Other kernels round otherwise in each layer, and that adds up.
_ROUNDING_ELSEWHERE = 1e-4


@dataclass
class _Pass:
    twin: torch.nn.Module
    site: events.Site
    expected: Finished | Raised
    """The result and the buffers, by name."""
    draws: bool
    errors: int


class VisionModels(Observer):
    def start(self, run_state: RunState) -> None:
        self._state, self._errors = run_state, 0
        self._open: dict[int, _Pass] = {}
        run_state.log.watchers.append(self._count_errors)

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return True

    def after(self, event: events.Event) -> None:
        if type(event) is events.Enter and event.callback == "forward":
            twin = self._state.twins.objects.get(event.receiver or 0)
            if twin is not None and notes_of(twin).counterpart and isinstance(event.arguments[0], events.TensorView):
                self._open[event.call] = self._begin(twin, self._state.open[event.call].site, event.arguments[0])
        elif type(event) is events.Exit and (begun := self._open.pop(event.call, None)):
            # A layer that has differed is cause enough.
            if begun.errors == self._errors and (drafts := self._differences(begun, event)):
                self._report(begun, drafts)

    def _count_errors(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        self._errors += drafts[0].code.severity is Severity.ERROR

    def _begin(self, twin: torch.nn.Module, site: events.Site, given: events.TensorView) -> _Pass:
        twin_globals, image = self._state.twin_globals, self._state.twins.tensor(given)
        if drafts := vision_models.other_starts(twin):
            self._state.log.report(drafts)
        before = twin_globals.positions()
        expected = attempt(lambda: vision_models.run_counterpart(twin, image, _RESULT))
        draws = twin_globals.draws_elsewhere or not shared.same_positions(before, twin_globals.positions())
        shared.rewind(before)
        return _Pass(twin, site, expected, draws, self._errors)

    def _differences(self, begun: _Pass, event: events.Exit) -> list[Draft]:
        if isinstance(begun.expected, Raised):
            return [] if event.error else [throws.only_in_pytorch(begun.expected.error)]
        if event.error or not isinstance(event.result, events.TensorView):
            return [throws.only_in_csharp(event.error)] if event.error else []
        found = {_RESULT: self._state.twins.tensor(event.result), **dict(begun.twin.named_buffers())}
        pairs = ((name, found[name], each) for name, each in begun.expected.result.items())
        return [draft for pair in pairs if (draft := self._difference(*pair))]

    def _difference(self, name: str, csharp: torch.Tensor, pytorch: torch.Tensor) -> Draft | None:
        details: dict[str, Any]
        if csharp.shape != pytorch.shape:
            return Draft(Code.SHAPE, name, str(list(csharp.shape)), str(list(pytorch.shape)))
        if values.same_bits(csharp, pytorch):
            return None
        twin_globals = self._state.twin_globals
        platform, tolerance = twin_globals.platform, values.Tolerance(lambda: values.largest(pytorch), "the largest")
        if platform.has_other_kernels:
            tolerance.rounding = TF32_ROUNDING if platform.has_real_gpus else _ROUNDING_ELSEWHERE
        if (gap := values.gap(csharp, pytorch, tolerance)) is None:
            return None
        details = {"rule": gap.rule, "values": (snapshot(csharp), snapshot(pytorch))}
        return Draft(
            Code.RESULT_VALUE if name == _RESULT else Code.STATE_VALUE, name, gap.torchsharp, gap.pytorch, **details
        )

    def _report(self, begun: _Pass, drafts: list[Draft]) -> None:
        log, twin_globals = self._state.log, self._state.twin_globals
        if vision_models.has_changed(begun.twin):
            reason = "the program has changed the model's layers, so they are compared only one by one"
            log.list_unchecked(begun.site, reason, essential=False)
        elif isinstance(begun.expected, Raised) and isinstance(begun.expected.error, Unmapped):
            log.list_unchecked(begun.site, "torchvision's model cannot be run with the program's own layers in it")
        elif begun.draws and twin_globals.platform.has_other_kernels:
            log.list_unchecked(begun.site, "torchvision's model draws other random values here than the program's")
        else:
            log.report([replace(each, at=begun.site, cause=notes_of(begun.twin).made_by) for each in drafts])
