"""Checks one call, from its event through its callbacks to its return."""

from contextlib import suppress
from dataclasses import dataclass

import torch

from sharpcheck import devices, events
from sharpcheck.checks import draws, grads, layouts, modules, optimizers, provenance, results, tensors, values
from sharpcheck.checks.comparison import Comparison, Mismatch
from sharpcheck.checks.log import Log
from sharpcheck.checks.streams import Streams
from sharpcheck.errors import UsageError
from sharpcheck.findings import Code
from sharpcheck.replay import graph
from sharpcheck.replay.ambient import Ambient, ModeScope, same_positions
from sharpcheck.replay.coroutine import Finished, Paused, Raised
from sharpcheck.replay.errors import Unmapped, UsesDisposed
from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping import TABLE, Effect, Outcome, Rule
from sharpcheck.replay.mapping.convention import nothing
from sharpcheck.replay.notes import notes_of
from sharpcheck.replay.twin_call import TwinCall
from sharpcheck.replay.twins import Twins, tensors_in

_ESSENTIAL = (Effect.BACKWARD, Effect.STEP, Effect.MOVE)
_DRAWN = (Code.RESULT_VALUE, Code.STATE_VALUE)


@dataclass(frozen=True)
class Throw:
    """What is known of an exception that TorchSharp threw, in case the program does not catch it."""

    site: events.Site
    notes: list[str]


class CallCheck:
    def __init__(self, call: events.Call, twins: Twins, ambient: Ambient, streams: Streams, log: Log) -> None:
        self.site = call.site
        self._twins, self._ambient, self._streams, self._log = twins, ambient, streams, log
        self._comparison = Comparison(twins, call.site)
        self._rule = Rule(nothing)
        self._twin_call: TwinCall | None = None
        self._obstacle: Unmapped | None = None
        self._expectation: layouts.Expectation | None = None
        self._spoiled = graph.Spoiled()
        self._weights: optimizers.Weights | None = None
        self._callbacks = 0
        self._has_differed = False
        self._program_threw = False

        strangers = twins.strangers
        self._prepare(call)
        try:
            self._start(call)
        except Unmapped as obstacle:
            self._obstacle = obstacle
        if twins.strangers > strangers:
            log.count_unchecked(call.site, "it is given a tensor that no replayed call has made", essential=False)

    @property
    def effect(self) -> Effect:
        return self._rule.effect

    def _prepare(self, call: events.Call) -> None:
        twins, comparison = self._twins, self._comparison
        for view in events.views_in(call.arguments):
            if isinstance(view, events.ModuleView):
                modules.prepare_module(comparison, view)
            elif isinstance(view, events.OptimizerView):
                optimizers.prepare_optimizer(comparison, view)
            known = (
                twins.tensor(view) if isinstance(view, events.TensorView) else twins.objects.get(getattr(view, "id", 0))
            )
            comparison.inputs.append(known)

    def _start(self, call: events.Call) -> None:
        receiver = call.arguments[0] if call.site.has_receiver else None
        if call.site.kind != "constructed":
            self._rule = TABLE.find(
                call.site,
                receiver,
                self._twins.objects.get(receiver.id)
                if isinstance(receiver, events.ModuleView | events.OptimizerView | events.ObjectView)
                else None,
            )
        invocation = Invocation(call, self._twins, self._ambient)
        self._comparison.inputs = invocation.inputs
        self._ambient.watch(invocation.devices())
        if self.effect is Effect.SEED:
            self._ambient.watch_all()
        elif self.effect is Effect.BACKWARD:
            self._spoiled = graph.spoiled_below(tensors_in(invocation.inputs))
        elif self.effect is Effect.STEP:
            self._weights = optimizers.weights_of(invocation.receiver)
        elif self.effect in (Effect.MOVE, Effect.ZERO_GRAD):
            # What the reference refuses, the twin's call will refuse too.
            with suppress(UsageError):
                self._expectation = layouts.Expectation(invocation, self.effect)
        self._twin_call = TwinCall(self._rule, invocation)

    def enter(self, event: events.Enter) -> None:
        """TorchSharp has reached a callback. The twin should be waiting at the same one."""
        comparison, twin_call = self._comparison, self._twin_call
        self._callbacks += 1
        state = twin_call.state if twin_call else None
        paired = isinstance(state, Paused) and state.key == event.callback and state.receiver in (None, event.receiver)
        if twin_call and isinstance(state, Paused) and paired:
            self._streams.check(comparison, twin_call)
            if event.optimizer is not None:
                optimizers.check_parameters(comparison, event.optimizer, self._weights)
            try:
                for index, pair in enumerate(zip(event.arguments, state.arguments, strict=False)):
                    results.check_result(comparison, f"callback argument {index}", *pair, Outcome.EQUAL)
            except Unmapped as obstacle:
                twin_call.abandon(str(obstacle))
        elif twin_call and not isinstance(state, Raised):
            self._lose_step(twin_call, f"call {self._callbacks} goes to {_callback_name(event.callback)}")

        self._flush()
        comparison.adopting |= not paired
        if event.optimizer is not None and comparison.adopting:
            optimizers.check_parameters(comparison, event.optimizer, None)
        results.adopt_result(comparison, event.arguments)
        comparison.compared.clear()

    def exit(self, event: events.Exit) -> None:
        twin_call = self._twin_call
        self._program_threw |= event.error is not None
        if twin_call is None or not isinstance(twin_call.state, Paused):
            return
        if event.error is not None:
            twin_call.abandon("the program's callback threw")
            return
        try:
            result = self._twins.translate(event.result)
        except Unmapped as obstacle:
            twin_call.abandon(f"its callback returns something that has no twin: {obstacle}")
            return
        if self.effect is Effect.STEP:
            self._weights = optimizers.weights_of(twin_call.invocation.receiver)
        twin_call.resume(result)

    def finish(self, event: events.Return) -> Throw | None:
        comparison, twin_call = self._comparison, self._twin_call
        if self.effect is Effect.HOUSEKEEPING:
            return None
        if twin_call and isinstance(twin_call.state, Paused) and event.error is None:
            self._lose_step(twin_call, f"it ends after {self._callbacks} calls")
        obstacle = self._find_obstacle(event)
        throw, notes = None, []
        if event.error is not None and not self._program_threw:
            throw = self._judge_throw(event.error, obstacle)
            notes = throw.notes[1:]
        elif twin_call and isinstance(twin_call.state, Raised) and not obstacle and not self._program_threw:
            if not isinstance(twin_call.state.error, Unmapped):
                pytorch = _describe(type(twin_call.state.error).__name__, str(twin_call.state.error))
                comparison.add(Mismatch(Code.ONLY_PYTORCH_THROWS, "exception", "none", pytorch))
        elif twin_call and isinstance(twin_call.state, Finished) and not obstacle and event.error is None:
            try:
                self._compare(event, twin_call, twin_call.state)
            except Unmapped as found:
                obstacle = str(found)
                comparison.mismatches.clear()
        if twin_call and isinstance(twin_call.state, Paused):
            twin_call.abandon("the C# call has ended")

        if obstacle or comparison.errors or self._has_differed or event.error is not None:
            self._flush(notes)
            self._adopt(event)
        else:
            provenance.trace_results(comparison, event)
            self._flush()
        if self._spoiled.found and not obstacle:
            obstacle = "some of its grads pass through a call that differed or was not replayed"
        if obstacle:
            self._log.count_unchecked(self.site, obstacle, self.effect in _ESSENTIAL)
        else:
            self._log.count_compared()
        return throw

    def _find_obstacle(self, event: events.Return) -> str | None:
        """Why the call cannot be compared, if it cannot."""
        if self._twin_call is None:
            return str(self._obstacle)
        state = self._twin_call.state
        if self._has_differed or self._comparison.errors or self._program_threw:
            return None
        if event.error is not None and devices.is_unsupported(event.error.message):
            return event.error.message.splitlines()[0]
        if event.reread:
            return "TorchSharp reads its lazy argument twice, and gets other items"
        if isinstance(state, Raised) and (isinstance(state.error, Unmapped) or self._spoiled.found):
            return str(state.error).partition("\n")[0]
        if event.error is not None and any(notes_of(each).disposed for each in self._owners()):
            return "it uses a module or an optimizer that has been disposed"
        return None

    def _compare(self, event: events.Return, twin_call: TwinCall, state: Finished) -> None:
        comparison, outcome = self._comparison, self._rule.outcome
        if self._expectation is not None:
            self._expectation.check(comparison, event.arguments[0])
        self._check_defaults(twin_call, state)
        self._check_state(event)
        if outcome is Outcome.SHARES_MEMORY:
            exposed = [
                view for view in events.views_in([event.result, event.arguments]) if isinstance(view, events.TensorView)
            ]
            self._twins.exposed.update(view.storage for view in exposed)
        if isinstance(state.result, ModeScope) and state.result.now != event.modes:
            texts = [f"grad={modes.grad}, inference={modes.inference}" for modes in (event.modes, state.result.now)]
            comparison.add(Mismatch(Code.AUTOGRAD, "the thread", *texts))
        if outcome is not Outcome.UNRELATED and self.site.kind != "constructed" and not self._spoiled.found:
            results.check_result(comparison, "result", event.result, state.result, outcome)
        results.adopt_result(comparison, event.result)
        self._check_objects(event.result)
        self._judge_draws(twin_call)

    def _check_state(self, event: events.Return) -> None:
        """Everything that the call was given, as it has left it."""
        comparison, known = self._comparison, self._twins.tensors
        if self.effect is Effect.BACKWARD:
            grads.check_grads(comparison, event.leaves, self._spoiled, self._log.step or 1)
        self._check_objects(event.arguments)
        names = (["this"] if self.site.has_receiver else []) + [parameter.name for parameter in self.site.parameters]
        for name, argument in zip(names, event.arguments, strict=True):
            for view in events.views_in(argument):
                if isinstance(view, events.TensorView) and view.id in known and not self._is_consumed(view, event):
                    tensors.check_state(comparison, notes_of(known[view.id]).name or name, view, known[view.id])

    def _is_consumed(self, view: events.TensorView, event: events.Return) -> bool:
        """Whether the argument has become the result, or is about to be written to with no call."""
        if self._rule.outcome is Outcome.SHARES_MEMORY:
            self._twins.exposed.add(view.storage)
            self._twins.tensor(view)
        return self._rule.outcome is Outcome.SUCCESSOR and getattr(event.result, "id", None) == view.id

    def _check_objects(self, value: events.Value) -> None:
        if isinstance(value, events.Listing):
            return  # These are parts of the receiver.
        for view in events.views_in(value):
            if isinstance(view, events.ModuleView):
                modules.check_module(self._comparison, view)
            elif isinstance(view, events.OptimizerView):
                optimizers.check_optimizer(self._comparison, view, self.effect, self._weights)
            elif isinstance(view, events.ObjectView) and isinstance(view.state, events.TensorView):
                self._streams.check_own(self._comparison, view.state.data, self._twins.objects.get(view.id))

    def _check_defaults(self, twin_call: TwinCall, state: Finished) -> None:
        for default in twin_call.invocation.different_defaults:
            texts = [values.show_number(side) for side in (default.csharp, default.pytorch)]
            self._comparison.add(Mismatch(Code.DEFAULT_ARGUMENT, default.name, *texts))
            if hasattr(state.result, "__dict__") and not isinstance(state.result, torch.Tensor):
                notes_of(state.result).cause = self.site
                notes_of(state.result).standing.add(f"default {default.name}")

    def _judge_draws(self, twin_call: TwinCall) -> None:
        comparison = self._comparison
        same_stream = self._streams.check(comparison, twin_call)
        errors = comparison.errors
        if not errors or not twin_call.is_inline or any(each.code not in _DRAWN for each in errors):
            return
        has_generator = any(isinstance(each, torch.Generator) for each in comparison.inputs)
        if not has_generator and same_positions(twin_call.positions_before, twin_call.positions_after):
            return
        # One tensor, from the same stretch of the same stream, can only differ by what was made of it.
        if same_stream and len(errors) == 1 and self._rule.outcome is not Outcome.SAMPLE:
            return
        if draws.same_distribution(twin_call, errors):
            for each in errors:
                each.code, each.rule = Code.RANDOM_STREAM, "the same distribution, from another stream"
            self._has_differed = True

    def _judge_throw(self, error: events.Thrown, obstacle: str | None) -> Throw:
        twin_call = self._twin_call
        if isinstance(self._obstacle, UsesDisposed):
            return Throw(self.site, ["It is given a tensor that has been disposed. PyTorch has no such thing."])
        if twin_call is None or obstacle:
            return Throw(self.site, [f"It is not known whether PyTorch throws too: {obstacle}."])
        placements = provenance.explain_devices(twin_call.invocation, list(self._comparison.upstream.leaves.values()))
        if isinstance(twin_call.state, Raised) and not isinstance(twin_call.state.error, Unmapped):
            pytorch = _describe(type(twin_call.state.error).__name__, str(twin_call.state.error))
            return Throw(self.site, [f"PyTorch throws too: {pytorch}", *placements])
        if isinstance(twin_call.state, Raised):
            return Throw(self.site, ["The two sides had already parted in this call.", *placements])
        csharp = _describe(error.type, error.message)
        self._comparison.add(Mismatch(Code.ONLY_TORCHSHARP_THROWS, "exception", csharp, "none"))
        return Throw(self.site, ["PyTorch does not throw here.", *placements])

    def _lose_step(self, twin_call: TwinCall, csharp: str) -> None:
        """The two sides call back differently, so the twin's call cannot go on."""
        state = twin_call.state
        if self.effect is Effect.BACKWARD and isinstance(state, Paused) and "ends" not in csharp:
            twin_call.abandon("autograd's threads reached the custom functions in another order than the twin")
            return
        done = self._callbacks - ("ends" not in csharp)
        pytorch = (
            f"call {done + 1} goes to {_callback_name(state.key)}"
            if isinstance(state, Paused)
            else f"it ends after {done} calls"
        )
        self._comparison.add(Mismatch(Code.CALLBACKS, "callbacks", csharp, pytorch))
        twin_call.abandon("the two sides call back differently")

    def _adopt(self, event: events.Return) -> None:
        comparison = self._comparison
        comparison.adopting = True
        comparison.compared.clear()
        self._check_state(event)
        results.adopt_result(comparison, event.result)
        self._check_objects(event.result)

    def _flush(self, notes: list[str] | None = None) -> None:
        comparison = self._comparison
        if comparison.mismatches:
            cause = provenance.cause_among(comparison.inputs) if comparison.errors else None
            self._log.record(self.site, comparison.mismatches, cause, self.effect is Effect.MOVE, notes or ())
        # One error is enough for one call.
        self._has_differed |= bool(comparison.errors)
        comparison.adopting |= self._has_differed
        comparison.mismatches = []

    def _owners(self) -> list[object]:
        return [each for each in self._comparison.inputs if isinstance(each, torch.nn.Module | torch.optim.Optimizer)]


def _describe(kind: str, message: str) -> str:
    """libtorch appends its own stack trace."""
    return f"{kind}: {message.strip().partition('\nException raised from')[0].partition('\n')[0]}"


def _callback_name(key: str) -> str:
    name = key.rpartition(".")[2]
    return f"{name}()" if name.isidentifier() else "a lambda"
