"""Holds each call of one of TorchVision's modules to torchvision's, run on the same input, weights and draws."""

from dataclasses import replace
from functools import cached_property

import torch

from sharpcheck.engine.checks import throws, values, vision_models
from sharpcheck.engine.checks.comparison import Draft, snapshot
from sharpcheck.engine.checks.vision_models import RESULT, Tensors
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.coroutine import Finished, Raised, attempt
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.insides import TF32_ROUNDING
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.twin_globals import TwinGlobals, rewind, same_positions
from sharpcheck.model import events
from sharpcheck.model.findings import Code, Severity

_NUDGE_ULPS = 4
_NOISE_FACTOR = 8
# Other kernels round otherwise in each layer, and that adds up.
_ROUNDING_ELSEWHERE = 1e-4


class VisionModels(Observer):
    def start(self, run_state: RunState) -> None:
        self._state = run_state
        self._open: dict[int, _Pass] = {}
        run_state.log.watchers.append(self._drop_passes)

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        return True

    def after(self, event: events.Event) -> None:
        state = self._state
        if type(event) is events.Enter and event.callback == "forward":
            twin = state.twins.objects.get(event.receiver or 0)
            if twin is not None and notes_of(twin).counterpart and isinstance(event.arguments[0], events.TensorView):
                if drafts := vision_models.other_starts(twin):
                    state.log.report(drafts)
                self._open[event.call] = _Pass(twin, state.twins.tensor(event.arguments[0]), state.twin_globals)
        elif type(event) is events.Exit and (begun := self._open.pop(event.call, None)):
            result = state.twins.tensor(event.result) if isinstance(event.result, events.TensorView) else None
            if drafts := begun.differences(result, event.error):
                self._report(begun, state.open[event.call].site, drafts)

    def _drop_passes(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        """A layer that has differed is cause enough."""
        if drafts[0].code.severity is Severity.ERROR:
            self._open.clear()

    def _report(self, begun: "_Pass", site: events.Site, drafts: list[Draft]) -> None:
        log = self._state.log
        if vision_models.has_changed(begun.twin):
            reason = "the program has changed the model's layers, so they are compared only one by one"
            log.list_unchecked(site, reason, essential=False)
        elif isinstance(begun.expected, Raised) and isinstance(begun.expected.error, Unmapped):
            log.list_unchecked(site, "torchvision's model cannot be run with the program's own layers in it")
        elif begun.draws and self._state.twin_globals.platform.has_other_kernels:
            log.list_unchecked(site, "torchvision's model draws other random values here than the program's")
        else:
            log.report([replace(each, at=site, cause=notes_of(begun.twin).made_by) for each in drafts])


class _Pass:
    """Made before the program's forward begins."""

    def __init__(self, twin: torch.nn.Module, image: torch.Tensor, twin_globals: TwinGlobals) -> None:
        self.twin, self._twin_globals, self._positions = twin, twin_globals, twin_globals.positions()
        self._image = image.detach().clone()
        self._buffers = {name: each.detach().clone() for name, each in twin.named_buffers()}
        self.expected, self.draws = self._run(self._image)

    def differences(self, result: torch.Tensor | None, error: events.Thrown | None) -> list[Draft]:
        if isinstance(self.expected, Raised):
            return [] if error else [throws.only_in_pytorch(self.expected.error)]
        if result is None:
            return [throws.only_in_csharp(error)] if error else []
        found = {RESULT: result, **dict(self.twin.named_buffers())}
        drafts = (self._difference(name, found[name], each) for name, each in self.expected.result.items())
        return [draft for draft in drafts if draft]

    def _run(self, image: torch.Tensor) -> tuple[Finished | Raised, bool]:
        now = self._twin_globals.positions()
        rewind(self._positions)
        outcome = attempt(lambda: vision_models.run_counterpart(self.twin, self._buffers, image))
        draws = not same_positions(self._positions, self._twin_globals.positions())
        rewind(now)
        return outcome, draws or self._twin_globals.draws_elsewhere

    @cached_property
    def _nudged(self) -> Tensors:
        """A deep network can make much of the last bits of its input, and this shows how much."""
        image = self._image
        if not image.is_floating_point():
            return {}
        pattern = torch.arange(image.numel(), device=image.device).view(image.shape).cos().to(image.dtype)
        outcome, _ = self._run(image * (1 + _NUDGE_ULPS * torch.finfo(image.dtype).eps * pattern))
        return outcome.result if isinstance(outcome, Finished) else {}

    def _difference(self, name: str, csharp: torch.Tensor, pytorch: torch.Tensor) -> Draft | None:
        if csharp.shape != pytorch.shape:
            return Draft(Code.SHAPE, name, str(list(csharp.shape)), str(list(pytorch.shape)))
        if values.same_bits(csharp, pytorch):
            return None
        tolerance = values.Tolerance(lambda: values.largest(pytorch), "the largest")
        tolerance.noise = _NOISE_FACTOR * values.largest(self._nudged.get(name, pytorch) - pytorch)
        if (platform := self._twin_globals.platform).has_other_kernels:
            tolerance.rounding = TF32_ROUNDING if platform.has_real_gpus else _ROUNDING_ELSEWHERE
        if (gap := values.gap(csharp, pytorch, tolerance)) is None:
            return None
        code, both = Code.RESULT_VALUE if name == RESULT else Code.STATE_VALUE, (snapshot(csharp), snapshot(pytorch))
        return Draft(code, name, gap.torchsharp, gap.pytorch, rule=gap.rule, values=both)
