"""Records the port. Its twins are a PyTorch program that the replay keeps equal to it, call by call."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import nn

from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins import options, sharing
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.features.ports.randomness import samples
from sharpcheck.features.ports.randomness.host_draws import HostDrawReader
from sharpcheck.features.ports.recording.calls import CallMode, TorchCall, innermost_module
from sharpcheck.features.ports.recording.recorder import CallRecorder
from sharpcheck.features.ports.recording.tape import array_of
from sharpcheck.features.ports.records import (
    MOST_PRINTED,
    HostDraws,
    Location,
    RecordedStep,
    StartValue,
    TorchDraw,
    Weight,
    WeightUpdate,
    location_of,
)
from sharpcheck.features.ports.weights import large, starts
from sharpcheck.model import events

_UNWATCHED = (Effect.BACKWARD, Effect.STEP, Effect.ZERO_GRAD, Effect.SCHEDULE, Effect.SEED, Effect.HOUSEKEEPING)
_MOST_BATCHES = 20_000


@dataclass(slots=True)
class _RunningCall:
    call: events.Call
    place: Location
    module: nn.Module | None
    """The innermost one whose code, or whose hook, makes the calls that this one calls back."""
    is_in_backward: bool
    has_differed: bool = False


class PortRecorder(CallRecorder):
    def __init__(self, run_state: RunState, folder: Path) -> None:
        super().__init__()
        self._host_reader = HostDrawReader(folder)
        (folder / "printed").touch()
        self._printed = (folder / "printed").open(encoding="utf-8", errors="replace")
        self._host_draws: list[HostDraws] = []
        self._described: set[int] = set()
        self._large: large.OwnWeights = {}
        self.closed: list[RecordedStep] = []
        self.error: Exception | None = None
        """Raised within a twin's call, where it would be taken for PyTorch's."""
        self._twins = run_state.twins
        self._open: dict[int, _RunningCall] = {}
        self._starting: _RunningCall | None = None
        self.running: _RunningCall | None = None
        self._shuffling: set[int] = set()

    def locate(self) -> tuple[Location | None, nn.Module | None]:
        assert self.running is not None
        return self.running.place, innermost_module(inspect.currentframe()) or self.running.module

    def fail(self, error: Exception) -> None:
        self.error = self.error or error

    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        if weight.key in self.step.starts and weight.is_statistic:
            return
        lineage = self.lineage_of(tensor)
        self._described.add(weight.key)
        if large.is_large(tensor):
            self.forget_starts(self._large.keys() - self.inventory.weights.keys())
            self._large[weight.key] = sharing.copy_of(tensor), lineage
            self.step.starts[weight.key] = large.summary_of(tensor, lineage)
            return
        known = self.step.starts.get(weight.key)
        if not (isinstance(known, StartValue) and numpy.array_equal(known.value, array_of(tensor))):
            self.step.starts[weight.key] = starts.describe(tensor, lineage)

    def start_in_full(self, key: int) -> StartValue:
        return starts.describe(*self._large[key])

    def forget_starts(self, keys: Iterable[int]) -> None:
        """The original will not ask for these any more."""
        for key in keys:
            self._large.pop(key, None)

    def weights_noted(self) -> None:
        """The original may use a weight before the port does."""
        for weight, tensor in self.inventory.live():
            if weight.key not in self._described:
                self.start_weight(weight, tensor)
            if (start := self._large.get(weight.key)) and numpy.array_equal(
                array_of(start[0]), self.step.before[weight.key]
            ):
                self._large[weight.key] = torch.from_numpy(self.step.before[weight.key]), start[1]

    def tape_cut(self) -> None:
        self._host_draws += self._host_reader.read(in_training=self.is_training(with_grad=True))
        self.step.host_draws, self._host_draws = self._host_draws, []
        self.step.printed = self._printed.read()[:MOST_PRINTED]

    def drew(self, call: TorchCall, result: Any, draw: TorchDraw) -> Any:
        if draw.family == "multinomial":
            draw.samples = samples.of_call(call.tensors[0], result)
        self.keep_draw(draw)
        return result

    def picked(self, scores: torch.Tensor, places: torch.Tensor) -> None:
        self.step.picks += samples.of_argmax(scores, places) if len(self.step.picks) < _MOST_BATCHES else []

    def deliver(self, step: RecordedStep) -> None:
        if self._host_reader.count:
            made = (node.value for node in step.nodes if node.op == "asarray" and node.inputs)
            step.arrays = [each for each in made if each is not None and each.size > 1]
        self.closed.append(step)

    def witness(self, rule: Rule, invocation: Invocation) -> Any:
        """Only a call's first run is recorded. The checks may run it again, to judge a draw or rounding."""
        opened, self._starting = self._starting, None
        if opened is None or opened.is_in_backward or rule.effect in _UNWATCHED:
            return rule.run(invocation)
        with _TwinMode(self, opened):
            return rule.run(invocation)

    def note_difference(self, site: events.Site) -> None:
        for opened in self._open.values():
            opened.has_differed |= opened.call.site is site

    def before_call(self, call: events.Call) -> None:
        self._host_draws += self._host_reader.read(self.is_training(call.modes.grad))
        site, parent = call.site, self._open.get(call.parent or -1)
        receiver = call.arguments[0] if site.has_receiver else None
        module = parent.module if parent else None
        if isinstance(receiver, events.ModuleView) and meaning_of(site).runs_module:
            module = self._twins.objects.get(receiver.id)
        is_in_backward = parent is not None and (parent.is_in_backward or meaning_of(parent.call.site).runs_autograd)
        opened = self._starting = self.running = _RunningCall(call, location_of(site), module, is_in_backward)
        self._open[call.id] = opened
        if is_in_backward:
            self.step.custom_backward = opened.place
            return
        if _is_backward(site):
            self.begin_backward(self._twins_in(call.arguments[0]), opened.place)
        elif isinstance(receiver, events.OptimizerView) and meaning_of(site).is_step:
            self._begin_step(receiver, opened.place, has_closure=any(each is not None for each in call.arguments[1:]))
        elif isinstance(receiver, events.ObjectView) and meaning_of(site).makes_batch:
            self._note_batch(receiver, call.arguments[1], opened.place)

    def after(self, event: events.Event) -> None:
        match event:
            case events.Call():
                self._starting = None
            case events.Enter() if event.call in self._open:
                if isinstance(twin := self._twins.objects.get(event.receiver or -1), nn.Module):
                    self._open[event.call].module = twin
            case events.Return():
                self._after_return(event)
            case events.Plumbing() if event.site.type == "Readout":
                self._note_readout(event.arguments, event.site)
            case events.Freed():
                self._shuffling.difference_update(event.objects)

    def _after_return(self, event: events.Return) -> None:
        if (opened := self._open.pop(event.call, None)) is None or opened.is_in_backward:
            return
        self.running, site, place = opened, opened.call.site, opened.place
        receiver = event.arguments[0] if site.has_receiver else None
        twin = self._twins.objects.get(getattr(receiver, "id", -1))
        meaning = meaning_of(site)
        if isinstance(receiver, events.OptimizerView) and meaning.is_step:
            self.end_step()
        elif event.error is not None:
            return
        elif _is_backward(site):
            self.end_backward()
        elif meaning.reads_out and event.arguments and isinstance(event.arguments[0], events.TensorView):
            self._note_readout(event.arguments[0], site)
        elif meaning.clears_grads:
            self.clear_grads(tensors_in(twin), place)
        elif meaning.sets_training_mode:
            self.set_mode(twin if isinstance(twin, nn.Module) else nn.Identity(), place)
        elif meaning.sets_learning_rate:
            self._note_rate(twin, place)
        elif isinstance(twin, torch.optim.lr_scheduler.LRScheduler) and meaning.is_step:
            self.inventory.schedule_of(twin.optimizer, place).rate_set = place
        else:
            self._note_objects(opened, event)
            self._note_results(opened, event)

    def _twins_in(self, value: events.Value) -> list[torch.Tensor]:
        twins = (self._twins.tensors.get(view.id) for view in events.tensor_views_in(value))
        return [twin for twin in twins if twin is not None]

    def _note_readout(self, value: events.Value, site: events.Site) -> None:
        for twin in self._twins_in(value):
            self.read_out(twin, location_of(site))

    def _begin_step(self, view: events.OptimizerView, place: Location, *, has_closure: bool) -> None:
        twin = self._twins.objects.get(view.id)
        if isinstance(twin, torch.optim.Optimizer):
            # Its fields may have been assigned, which the twin follows only when its own call is prepared.
            options.follow_fields(view, twin, self._twins)
            held = list(self.inventory.updates_of(twin, place))
        else:
            update = WeightUpdate(place, f"the program's {view.type}")
            held = [(each, update) for each in self._twins_in([tensor for tensor, _ in view.held])]
        self.begin_step(held, has_closure=has_closure)

    def _note_batch(self, loader: events.ObjectView, rows: events.Value, place: Location) -> None:
        if loader.id in self._shuffling and isinstance(rows, events.Numbers):
            self.close_step()
            if len(self.step.batches) < _MOST_BATCHES:
                self.step.batches.append((rows.data.tolist(), place))

    def _note_rate(self, group: object, place: Location) -> None:
        for optimizer, schedule in self.inventory.optimizers.items():
            if optimizer is group or any(each is group for each in optimizer.param_groups):
                schedule.rate_set = place

    def _note_objects(self, opened: _RunningCall, event: events.Return) -> None:
        site = opened.call.site
        is_constructor = site.kind in ("base_constructor", "constructed")
        for view in events.views_in([event.result, event.arguments[:1] if is_constructor else None]):
            twin = self._twins.objects.get(getattr(view, "id", -1))
            if isinstance(view, events.ModuleView) and isinstance(twin, nn.Module):
                kind = view.type if view.own else type(twin).__name__
                self.inventory.add_module(twin, kind, opened.place, is_remade=site.kind == "constructed")
            elif isinstance(twin, torch.optim.Optimizer):
                self.inventory.schedule_of(twin, opened.place)
            elif isinstance(twin, torch.optim.lr_scheduler.LRScheduler):
                schedule = self.inventory.schedule_of(twin.optimizer, opened.place)
                schedule.scheduler_made = schedule.rate_set = opened.place
            elif isinstance(view, events.ObjectView) and "DataLoader" in site.member:
                given = zip(site.parameters, opened.call.arguments[site.has_receiver :], strict=False)
                if any(parameter.name.startswith("shuffle") and value for parameter, value in given):
                    self._shuffling.add(view.id)

    def _note_results(self, opened: _RunningCall, event: events.Return) -> None:
        """Where the twin's call was not made, or came out differently, the twins have taken C#'s values."""
        site, origins = opened.call.site, self.tape.origins
        results = self._twins_in(event.result)
        for each in results:
            if isinstance(each, nn.Parameter):
                self.inventory.add(each, opened.place)
        made = [
            each for each in results if (opened.has_differed or each not in origins) and not self.inventory.find(each)
        ]
        if not made:
            return
        inputs = self._twins_in(event.arguments)
        if meaning_of(site).runs_module and opened.module is not None:
            inputs += opened.module.parameters()
        self.record_made(site.name.strip("_"), [each for each in inputs if each in origins or each.requires_grad], made)


class _TwinMode(CallMode):
    """It stays on the twin's thread while the call is paused, and other calls run."""

    def __init__(self, recorder: PortRecorder, opened: _RunningCall) -> None:
        super().__init__()
        self._recorder, self._opened = recorder, replace(opened)

    def make(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._recorder.running = self._opened
        return self._recorder.record(function, args, kwargs)


def _is_backward(site: events.Site) -> bool:
    return meaning_of(site).is_backward and site.type in ("TorchSharp.torch.Tensor", "TorchSharp.torch.autograd")
