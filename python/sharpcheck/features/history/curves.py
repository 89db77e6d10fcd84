"""Notes the losses, and the error of each step."""

from sharpcheck.engine.checks import tensors
from sharpcheck.engine.checks.call_check import CallCheck
from sharpcheck.engine.mapping import Effect, ResultKind
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import RunState
from sharpcheck.engine.twins.coroutine import Finished, Paused
from sharpcheck.engine.twins.graph import is_leaf
from sharpcheck.features.history import measuring
from sharpcheck.features.history.journal import LedgerFile
from sharpcheck.features.history.ledger import Ledger
from sharpcheck.features.history.measuring import Pair
from sharpcheck.model import events
from sharpcheck.model.history import Measure, Point, SourceCall


class TrainingCurves:
    """A call that it is not told of was the same on both sides, bit for bit."""

    def __init__(self, run_state: RunState, journal: LedgerFile) -> None:
        self._run_state, self._journal = run_state, journal
        self._as_computed: dict[int, float | None] = {}
        """What PyTorch made of the results that may become losses."""
        self._worst: dict[Measure, Point] = {}
        self._pending: tuple[Measure, float] | None = None
        self._needs_finding = False
        self._compared = 0

    def note_loss(self, call: SourceCall, loss: events.Value) -> None:
        if isinstance(loss, events.Listing | list) and len(views := events.views_in(loss)) == 1:
            loss = views[0]
        if isinstance(loss, events.TensorView) and (value := measuring.number_in(loss.data)) is not None:
            other = self._as_computed.get(loss.id, measuring.number_in(self._run_state.twins.tensors.get(loss.id)))
            self._journal.write(Ledger.add_loss, call, Point(self._step, value, other))

    def measure(self, check: CallCheck, event: events.Return | events.Enter) -> None:
        """Before the event is checked. What is found counts once `confirm` has been called."""
        twin_call = check.twin_call
        if twin_call is None or (twin_call.rule.outcome is not ResultKind.EQUAL and check.effect is Effect.COMPUTE):
            return
        measure, pairs, state = Measure.RESULTS, [], twin_call.state
        if isinstance(event, events.Enter):
            if isinstance(state, Paused) and state.key == event.callback and state.receiver in (None, event.receiver):
                pairs = list(measuring.pairs_in(event.arguments, state.arguments))
        elif event.error is not None or not isinstance(state, Finished):
            return
        elif check.effect is Effect.COMPUTE:
            pairs = list(measuring.pairs_in(event.result, state.result))
            self._remember(event.result, pairs)
        elif check.effect is Effect.BACKWARD and meaning_of(check.site).is_backward:
            measure = Measure.GRADS
            pairs = [(view.grad, twin.grad) for view, twin in self._paired(event.leaves) if view and twin is not None]
        elif check.effect is Effect.STEP and isinstance(optimizer := event.arguments[0], events.OptimizerView):
            measure, pairs = Measure.WEIGHTS, self._paired([parameter for parameter, _ in optimizer.held])
        if (error := measuring.relative_error(pairs)) is not None:
            self._pending = (measure, error)
            # Other draws from the same distribution are no error.
            self._needs_finding = bool(error) and measure is Measure.RESULTS and twin_call.draws
            self._compared = self._run_state.log.compared + isinstance(event, events.Return)

    def confirm(self, differs: bool) -> None:
        """After the check. A call that turned out not to be comparable has no error."""
        pending, self._pending = self._pending, None
        agrees = self._run_state.log.compared >= self._compared and not self._needs_finding
        if pending is not None and (differs or agrees):
            self._note_error(*pending)
            if pending[0] is Measure.GRADS:
                # Every call that led to the loss may have been one that this is not told of.
                self._note_error(Measure.RESULTS, 0.0)

    def forget(self, freed: events.Freed) -> None:
        for tensor in freed.tensors if self._as_computed else ():
            self._as_computed.pop(tensor, None)

    @property
    def _step(self) -> int:
        return self._run_state.log.step or 1

    def _note_error(self, measure: Measure, error: float) -> None:
        point = Point(self._step, error)
        if (worst := self._worst.get(measure)) is None or point > worst:
            self._worst[measure] = point
            self._journal.write(Ledger.add_error, measure, point)

    def _remember(self, result: events.Value, pairs: list[Pair]) -> None:
        if isinstance(result, events.TensorView) and result.requires_grad and pairs and result.data.numel() == 1:
            self._as_computed[result.id] = measuring.number_in(pairs[0][1])

    def _paired(self, views: list[events.Value]) -> list[Pair]:
        known = self._run_state.twins.tensors
        found = ((view, known.get(view.id)) for view in views if isinstance(view, events.TensorView))
        return [
            (view, twin)
            for view, twin in found
            if twin is not None and is_leaf(twin) and not tensors.is_superseded(view, twin)
        ]
