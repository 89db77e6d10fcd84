"""Takes one call from its event, through its callbacks, to its return."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import torch

from sharpcheck.engine.checks import (
    causes,
    draws,
    dropped_values,
    file_formats,
    grads,
    layouts,
    modules,
    optimizers,
    provenance,
    results,
    saved_entries,
    side_effects,
    suspicions,
    throws,
    trust,
)
from sharpcheck.engine.checks.blame import Blame
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.checks.log import Log, Place
from sharpcheck.engine.checks.post_call import PostCallChecks
from sharpcheck.engine.checks.streams import Streams
from sharpcheck.engine.checks.taken_draws import TakenDraws
from sharpcheck.engine.mapping import TABLE, Effect, ResultKind, Rule
from sharpcheck.engine.mapping.convention import nothing
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.persistence import SAVE_IN_MEMORY
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import doubts, graph
from sharpcheck.engine.twins.coroutine import Finished, Paused, Raised
from sharpcheck.engine.twins.dimension_names import HAS_NAMED_TENSORS, NO_NAMED_TENSORS, is_about_names
from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events
from sharpcheck.model.errors import UsageError
from sharpcheck.model.findings import Code
from sharpcheck.system import devices

_NO_RULE = Rule(nothing)


class CallCheck:
    def __init__(
        self,
        call: events.Call,
        parent: CallCheck | None,
        twins: Twins,
        twin_globals: TwinGlobals,
        streams: Streams,
        log: Log,
        made: TwinCall | None = None,
    ) -> None:
        """`made` is the twin's call, if that has been made already."""
        self.site = call.site
        self._parent, self._twins, self._streams, self._log = parent, twins, streams, log
        self._comparison = Comparison(twins, call.site)
        self._post_call = PostCallChecks(self._comparison, streams, _NO_RULE, log.step or 1)
        self._invocation: Invocation | None = None
        self._twin_call: TwinCall | None = None
        self._obstacle: Unmapped | None = None
        self._reach = doubts.Reach()
        self._blame: Blame | None = None
        self._callbacks = 0
        self._called_back: object = None
        self._has_differed = False
        self._program_threw = False
        self.call, self._twin_globals, self._mode_scopes = call, twin_globals, twin_globals.mode_scopes
        self.is_calling_back = False
        self.entry_places = twins.entry_places

        if made is not None:
            self._twin_call, self._invocation, self._post_call.rule = made, made.invocation, made.rule
            self._comparison.inputs = made.invocation.inputs
            return
        self._prepare(call)
        try:
            self._start(call, twin_globals)
        except Unmapped as obstacle:
            self._obstacle = obstacle

    @property
    def effect(self) -> Effect:
        return self._post_call.rule.effect

    @property
    def twin_call(self) -> TwinCall | None:
        return self._twin_call

    @property
    def _has_finished(self) -> bool:
        return self._twin_call is not None and isinstance(self._twin_call.state, Finished)

    @property
    def is_partial(self) -> bool:
        """Whether it is a backward that cannot vouch for all its gradients."""
        return self._post_call.tainted.found

    @property
    def module_path(self) -> str | None:
        """Of the innermost module that this call is on, or is made from a callback of."""
        owners = (self._called_back, *self._owners())
        own = next((notes_of(each).name for each in owners if isinstance(each, torch.nn.Module)), None)
        return own or (self._parent.module_path if self._parent else None)

    def reaches_beyond(self, leaves: list[events.TensorView]) -> bool:
        """Whether the twin's call may have given a grad to a leaf that is not among these."""
        if not meaning_of(self.site).is_backward:
            return False
        shown = {id(twin) for _, twin in grads.paired(self._comparison, leaves)}
        return not shown.issuperset(self._comparison.upstream.leaves)

    def abandon(self, reason: str, *, unless_raised: bool = False) -> None:
        """Leave the call unchecked. With `unless_raised`, a twin that has thrown still has its say."""
        if self._twin_call is not None and not (unless_raised and isinstance(self._twin_call.state, Raised)):
            self._twin_call.abandon(reason)

    def break_off(self, error: events.Thrown) -> throws.Throw | None:
        """For a call that has thrown, and will not return."""
        if self._twin_call is None or isinstance(self._twin_call.state, Raised) or self._program_threw:
            return None
        throw = throws.judge_csharp_throw(self._comparison, self._twin_call, error)
        self._flush()
        return throw

    def _prepare(self, call: events.Call) -> None:
        twins, comparison = self._twins, self._comparison
        for view in events.views_in(call.arguments):
            if isinstance(view, events.ModuleView):
                modules.prepare_module(comparison, view)
            elif isinstance(view, events.OptimizerView):
                optimizers.prepare_optimizer(comparison, view)
            if isinstance(view, events.TensorView):
                comparison.inputs.append(twins.tensor(view))
            elif not isinstance(view, events.Disposed):
                comparison.inputs.append(twins.objects.get(view.id))

    def _start(self, call: events.Call, twin_globals: TwinGlobals) -> None:
        post_call = self._post_call
        if call.site.kind != "constructed":
            receiver = call.arguments[0] if call.site.has_receiver else None
            is_object = isinstance(receiver, events.ModuleView | events.OptimizerView | events.ObjectView)
            post_call.rule = TABLE.find(call.site, receiver, self._comparison.inputs[0] if is_object else None)
        if self.entry_places:
            with saved_entries.detached(call.as_written(), self.entry_places, self._twins) as as_in_pytorch:
                invocation = Invocation(as_in_pytorch, self._twins, twin_globals)
        else:
            invocation = Invocation(call.as_written(), self._twins, twin_globals)
        self._invocation = invocation
        self._comparison.inputs = invocation.inputs
        twin_globals.watch_lazily(invocation.devices)
        if self.effect is Effect.SEED:
            twin_globals.watch_all()
        elif self.effect is Effect.BACKWARD:
            post_call.tainted = graph.tainted_below(tensors_in(invocation.inputs))
            if twin_globals.platform.has_other_kernels:
                self._reach = grads.reach_of_doubts(self._comparison, invocation)
        elif self.effect is Effect.STEP:
            post_call.weights = optimizers.weights_of(invocation.receiver)
        elif self.effect is Effect.MOVE or (
            self.effect is Effect.ZERO_GRAD and layouts.is_first_at(call.site, self._twins)
        ):
            # What the reference refuses, the twin's call will refuse too.
            with suppress(UsageError):
                post_call.expectation = layouts.Expectation(invocation, self.effect)
        if not post_call.rule.needs_content:
            self._twin_call = TwinCall(post_call.rule, invocation, may_defer=True)
        elif isinstance(call.arguments[0], events.ModuleView):
            # TorchSharp asks to write to each tensor, even to save it.
            self._twins.dropped.drop_shared(tensors_in(self._twins.objects.get(call.arguments[0].id)))
        if self._twins.dropped.digests:
            dropped_values.let_go_of(call.arguments[0])

    def enter(self, event: events.Enter) -> None:
        """TorchSharp has reached a callback. The twin should be waiting at the same one."""
        comparison, twin_call = self._comparison, self._twin_call and self._twin_call.with_programs_masks()
        if self.effect is Effect.BACKWARD:
            self._twins.accumulating[event.call] = comparison.upstream.leaves
        state = twin_call.state if twin_call else None
        paired = isinstance(state, Paused) and state.key == event.callback and state.receiver in (None, event.receiver)
        if twin_call and isinstance(state, Paused) and paired:
            taken = self._begin_comparing(twin_call, event.arguments, list(state.arguments))
            self._streams.check(comparison, twin_call)
            if event.optimizer is not None:
                optimizers.check_parameters(comparison, event.optimizer, self._post_call.weights)
            try:
                for index, pair in enumerate(zip(event.arguments, state.arguments, strict=False)):
                    results.check_result(
                        comparison, results.Subject(f"callback argument {index}"), *pair, ResultKind.EQUAL
                    )
            except Unmapped as obstacle:
                twin_call.abandon(str(obstacle))
            if taken is not None:
                taken.take(self._log)
        elif twin_call and isinstance(state, Paused) and self.effect is Effect.BACKWARD:
            twin_call.abandon("autograd's threads reached the custom functions in another order than the twin")
        elif twin_call and not isinstance(state, Raised):
            self._report_other_callbacks(twin_call, self._going_to(event.callback))
        self._callbacks += 1
        self.is_calling_back = True

        self._called_back = self._twins.objects.get(event.receiver or 0)
        self._flush()
        comparison.adopting |= not paired
        comparison.compared.clear()
        if event.optimizer is not None and comparison.adopting:
            optimizers.check_parameters(comparison, event.optimizer, None)
            comparison.compared.clear()
        results.adopt_result(comparison, event.arguments)
        provenance.place_results(comparison, event.arguments)

    def exit(self, event: events.Exit) -> None:
        twin_call = self._twin_call
        self._called_back, self.is_calling_back = None, False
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
            self._post_call.weights = optimizers.weights_of(twin_call.invocation.receiver)
        twin_call.resume(result)

    def finish(self, event: events.Return) -> throws.Throw | None:
        comparison, post_call = self._comparison, self._post_call
        self._twins.accumulating.pop(event.call, None)
        if self.effect is Effect.HOUSEKEEPING:
            is_torchsharps = meaning_of(self.site).disposes and not side_effects.may_run_overrides(self.call)
            return self.break_off(event.error) if event.error and is_torchsharps else None
        if has_dropped := bool(self._twins.dropped.digests):
            dropped_values.take_back(self._twins, event.arguments[0])
        if post_call.rule.needs_content and self._invocation is not None:
            self._invocation.content, self._invocation.settings = event.content, event.settings or {}
            has_failed = self.effect is Effect.SAVE and event.error and not throws.is_about_the_file(event.error)
            self._twin_call = TwinCall(SAVE_IN_MEMORY if has_failed else post_call.rule, self._invocation)
        self._twin_call = self._twin_call and self._twin_call.with_programs_masks()
        if has_dropped:
            dropped_values.check(comparison, event.arguments[0], is_comparable=self._has_finished and not event.error)
        throw, wrong = None, file_formats.wrong_file(self.site, event.arguments, event.content) if event.error else None
        try:
            throw = self._judge(event, wrong)
            obstacle = None
        except Unmapped as found:
            obstacle = found
            comparison.drafts = [each for each in comparison.drafts if each.at is not None]
            throw = throws.unjudged(self.site, obstacle, wrong) if event.error and not self._program_threw else None
        if self._twin_call and isinstance(self._twin_call.state, Paused):
            self._twin_call.abandon("the C# call has ended")

        if not (obstacle or comparison.errors or self._has_differed or event.error):
            provenance.place_results(comparison, event.result)
            provenance.check_sharing(comparison, event)
        self._flush(throw.devices if throw else ())
        if throw and throw.cause:
            self._log.add_note(
                Code.GRAD_DEVICE,
                throw.cause,
                f"The next {self.site.title}, at line {self.site.line}, throws because of this.",
            )
        if obstacle or self._has_differed or event.error:
            post_call.adopt(event)
        if event.error and event.content and meaning_of(self.site).loads:
            # How much of its file a load has taken in before it fails is input.
            comparison.taken.clear()
        obstacle = obstacle or (self._blame.obstacle if self._blame else None)
        if post_call.tainted.found and not obstacle:
            obstacle = Unmapped("some of its gradients pass through a call that differed or was not replayed")
        trust.account_for_call(self._log, comparison, event, post_call.rule, obstacle, self._has_differed)
        return throw

    def _judge(self, event: events.Return, wrong: file_formats.WrongFile | None) -> throws.Throw | None:
        """Raises Unmapped if the call cannot be compared."""
        comparison, twin_call = self._comparison, self._twin_call
        if event.error and wrong and wrong.pytorch_loads_it:
            return throws.judge_wrong_loader(comparison, wrong, event.error)
        if wrong is not None:
            raise NotComputed("its file cannot be loaded")
        if twin_call is None:
            assert self._obstacle is not None
            raise self._obstacle
        if self._program_threw:
            return None
        if isinstance(twin_call.state, Paused) and event.error is None:
            self._report_other_callbacks(twin_call, self._ending())
        if not (self._has_differed or comparison.errors):
            self._require_comparable(event, twin_call)
        if event.error is not None or isinstance(twin_call.state, Raised):
            self._blame = self._blame or Blame(comparison, twin_call, self._reach)
        if event.error is not None:
            return throws.judge_csharp_throw(comparison, twin_call, event.error)
        if isinstance(twin_call.state, Raised):
            throws.judge_pytorch_throw(comparison, twin_call, twin_call.state.error, event)
        elif isinstance(twin_call.state, Finished):
            result = twin_call.state.result
            taken = self._begin_comparing(twin_call, event.result, result)
            self._post_call.compare(event, twin_call, result)
            same_stream = self._streams.check(comparison, twin_call)
            self._has_differed |= (
                taken.take(self._log) if taken else draws.judge_draws(comparison, twin_call, same_stream)
            )
            self._check_side_effects(event)
            if self.effect is Effect.MOVE:
                modules.follow_moved_fields(comparison, self.call.arguments[0], event.arguments[0])
            self._contain_flaw(event, result)
        return None

    def _begin_comparing(self, twin_call: TwinCall, shown: events.Value, made: object) -> TakenDraws | None:
        """At the end of a stretch, with what each side has made in it."""
        self._blame = self._blame or Blame(self._comparison, twin_call, self._reach)
        self._comparison.explains = self._blame.explains
        return TakenDraws(self._comparison, twin_call, shown, made) if twin_call.is_drawn_otherwise else None

    def _check_side_effects(self, event: events.Return) -> None:
        """What the program's own code does inside a call is not the call's doing."""
        if self.effect is not Effect.SET_MODES and self._twin_globals.mode_scopes == self._mode_scopes:
            side_effects.check_modes(self._comparison, self.call, event)
        if not self._callbacks and self._post_call.rule.outcome is not ResultKind.SUCCESSOR:
            side_effects.check_disposal(self._comparison, self.call, event)

    def _require_comparable(self, event: events.Return, twin_call: TwinCall) -> None:
        state = twin_call.state
        if event.error is not None and devices.is_unsupported(event.error.message):
            raise Unmapped(event.error.message.splitlines()[0])
        if event.error is not None and not HAS_NAMED_TENSORS and is_about_names(event.error.message):
            raise Unmapped(NO_NAMED_TENSORS)
        if event.error is not None and meaning_of(self.site).reads_as_type and "not compatible" in event.error.message:
            raise NotComputed("it reads the tensor as a C# type, which PyTorch's counterpart does not name")
        if event.reread:
            raise Unmapped("TorchSharp reads its lazy argument twice, and gets other items")
        if isinstance(state, Raised) and (isinstance(state.error, Unmapped) or self._post_call.tainted.found):
            is_bad_file = event.error is not None and twin_call.rule.needs_content
            kind = NotComputed if is_bad_file or isinstance(state.error, NotComputed) else Unmapped
            raise kind(str(state.error).partition("\n")[0])
        if event.error is not None and any(notes_of(each).disposed for each in self._owners()):
            raise NotComputed("it uses a module or an optimizer that has been disposed")

    def _contain_flaw(self, event: events.Return, result: object) -> None:
        """A layer that was made wrong may compute from state that it does not list, and would differ at every call."""
        comparison = self._comparison
        if not comparison.errors:
            return
        held = [module for each in self._owners() if isinstance(each, torch.nn.Module) for module in each.modules()]
        if any(notes_of(module).flawed for module in held) and comparison.errors[0].result_path is not None:
            for view in events.views_in(event.result):
                if isinstance(view, events.TensorView):
                    graph.taint(self._twins.tensor(view), graph.TaintedLeaves(unknown=True))
            raise NotComputed("it uses a layer that already differed when it was made")
        if isinstance(result, torch.nn.Module) and not held:
            notes_of(result).flawed = True

    def _report_other_callbacks(self, twin_call: TwinCall, csharp: str) -> None:
        """The two sides call back differently, so the twin's call cannot go on."""
        state = twin_call.state
        pytorch = self._going_to(state.key) if isinstance(state, Paused) else self._ending()
        if pytorch == csharp:
            pytorch += " of another module"
        self._comparison.add(Draft(Code.CALLBACKS, "callbacks", csharp, pytorch))
        twin_call.abandon("the two sides call back differently")

    def _going_to(self, key: str) -> str:
        name = key.rpartition(".")[2]
        return f"callback {self._callbacks + 1} goes to {f'{name}()' if name.isidentifier() else 'a lambda'}"

    def _ending(self) -> str:
        return f"it ends after {self._callbacks} callbacks"

    def _flush(self, notes: Sequence[str] = ()) -> None:
        comparison = self._comparison
        # One error is enough for one call.
        self._has_differed |= bool(comparison.errors)
        if self._blame is not None:
            self._blame.review()
        # The two refer to each other, and would keep the call's tensors until the next collection.
        comparison.explains = None
        if comparison.suspected:
            self._log.suspect(self.site, comparison.suspected)
            comparison.suspected = []
        if comparison.errors or any(each.code is Code.RANDOM_STREAM for each in comparison.drafts):
            suspicions.blame(comparison)
        if comparison.drafts:
            place = Place(self.site, self.module_path, self.effect is Effect.MOVE)
            site = next((each.cause for each in comparison.errors if each.cause), None)
            if (
                comparison.errors
                and not site
                and (cause := causes.cause_of(comparison, self.call.arguments, place.is_move))
            ):
                site, notes = cause.site, (*notes, *cause.notes)
            self._log.record(place, comparison.drafts, site, notes)
        comparison.adopting |= self._has_differed
        comparison.drafts = []

    def _owners(self) -> list[object]:
        return [each for each in self._comparison.inputs if isinstance(each, torch.nn.Module | torch.optim.Optimizer)]
