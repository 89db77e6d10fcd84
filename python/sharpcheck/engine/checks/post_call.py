"""Compares all that a finished call can have changed: its result, its arguments, and the objects that it touched."""

from dataclasses import dataclass, field

import torch

from sharpcheck.engine.checks import (
    grads,
    hidden_state,
    modules,
    optimizer_state,
    optimizers,
    results,
    side_effects,
    tensors,
    values,
    vision_models,
)
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.checks.layouts import Expectation
from sharpcheck.engine.checks.streams import Streams
from sharpcheck.engine.mapping import Effect, ResultKind, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.persistence import Saved
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.notes import Cause, notes_of
from sharpcheck.engine.twins.twin_globals import ModeScope
from sharpcheck.engine.twins.vision import Counterpart
from sharpcheck.model import events
from sharpcheck.model.findings import Code


@dataclass
class PostCallChecks:
    """The later fields hold what had to be taken before the twin's call."""

    comparison: Comparison
    streams: Streams
    rule: Rule
    step: int
    expectation: Expectation | None = None
    tainted: graph.TaintedLeaves = field(default_factory=graph.TaintedLeaves)
    weights: optimizers.Weights | None = None

    def compare(self, event: events.Return, call: TwinCall, result: object) -> None:
        comparison, outcome = self.comparison, self.rule.outcome
        if self.expectation is not None:
            self.expectation.check(comparison, event.arguments[0])
        self._check_defaults(call, result)
        self._check_arguments(event)
        modules.check_taken_in(comparison, event)
        if isinstance(result, ModeScope) and result.now != event.modes:
            comparison.add(side_effects.other_modes(event.modes, result.now))
        if meaning_of(comparison.site).saves_optimizer and isinstance(event.arguments[0], events.OptimizerView):
            optimizer_state.check_file(comparison, event.arguments[0], event.content)
        if isinstance(result, Saved):
            results.check_saved(comparison, result)
        elif outcome is not ResultKind.UNRELATED and comparison.site.kind != "constructed" and not self.tainted.found:
            results.check_result(comparison, results.RESULT, event.result, result, outcome)
        if event.settings:
            hidden_state.check(comparison, event.settings, call.invocation, result)
        self._finish(event)
        if isinstance(result, Counterpart):
            vision_models.check_made(comparison, event.result, result)

    def adopt(self, event: events.Return) -> None:
        """Make the twins what the C# call has left."""
        self.comparison.adopting = True
        self.comparison.compared.clear()
        self._check_arguments(event)
        self._finish(event)

    def _finish(self, event: events.Return) -> None:
        results.adopt_result(self.comparison, event.result)
        if self.rule.outcome is ResultKind.SHARES_MEMORY and isinstance(event.result, events.TensorView):
            self.comparison.twins.exposed.add(event.result.storage)
            self.comparison.twins.copied.add(event.result.storage)
        # A listing, or the module that a method returns, shows what has been checked with the receiver.
        if not isinstance(event.result, events.Listing) and not _is_receiver(event):
            self._check_objects(event.result)

    def _check_arguments(self, event: events.Return) -> None:
        comparison, site, twins = self.comparison, self.comparison.site, self.comparison.twins
        if self.rule.effect is Effect.BACKWARD:
            grads.check_grads(comparison, event.leaves, self.tainted, self.step)
        else:
            for leaf, twin in grads.paired(comparison, event.leaves):
                tensors.check_state(comparison, notes_of(twin).name or "a parameter", leaf, twin)
        self._check_objects(event.arguments)
        for at, (name, argument) in enumerate(zip(site.argument_names, event.arguments, strict=True)):
            for view in events.views_in(argument):
                if not isinstance(view, events.TensorView):
                    continue
                if view.id not in twins.tensors:
                    results.adopt_result(comparison, view, name)
                if self.rule.outcome is ResultKind.SHARES_MEMORY:
                    twins.exposed.add(view.storage)
                    twins.tensor(view)
                # An argument that has become the result is checked as that.
                if not (self.rule.outcome is ResultKind.SUCCESSOR and getattr(event.result, "id", None) == view.id):
                    twin, earlier = twins.tensors[view.id], len(comparison.drafts)
                    tensors.check_state(comparison, notes_of(twin).name or name, view, twin)
                    for draft in comparison.drafts[earlier:] if view is argument else ():
                        draft.argument = at

    def _check_objects(self, value: events.Value) -> None:
        for view in events.views_in(value):
            if isinstance(view, events.ModuleView):
                modules.check_module(self.comparison, view)
            elif isinstance(view, events.OptimizerView):
                optimizers.check_optimizer(self.comparison, view, self.rule.effect, self.weights)
            elif isinstance(view, events.ObjectView) and isinstance(view.state, events.TensorView):
                self.streams.check_own(self.comparison, view.state.data, self.comparison.twins.objects.get(view.id))

    def _check_defaults(self, call: TwinCall, result: object) -> None:
        for default in call.invocation.different_defaults:
            texts = [values.show_number(side) for side in (default.csharp, default.pytorch)]
            self.comparison.add(Draft(Code.DEFAULT_ARGUMENT, default.name, *texts, key=default.name))
            if hasattr(result, "__dict__") and not isinstance(result, torch.Tensor):
                key, notes = f"default {default.name}", notes_of(result)
                notes.standing.add(key)
                notes.causes[key] = Cause(Code.DEFAULT_ARGUMENT, self.comparison.site, default.name)


def _is_receiver(event: events.Return) -> bool:
    first = event.arguments[0] if event.arguments else None
    return (
        isinstance(first, events.ModuleView)
        and isinstance(event.result, events.ModuleView)
        and first.id == event.result.id
    )
