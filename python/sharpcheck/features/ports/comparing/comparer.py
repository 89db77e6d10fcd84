"""Compares each step of the two programs, up to the first that differs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ports.comparing import layers, outcome_checks, passes, weight_checks, wording
from sharpcheck.features.ports.comparing.both_steps import BothSteps, CannotCompare
from sharpcheck.features.ports.comparing.divergence import Divergence
from sharpcheck.features.ports.comparing.grad_checks import GradCheck
from sharpcheck.features.ports.comparing.update_checks import UpdateCheck
from sharpcheck.features.ports.recording.recorder import FINE_SETTINGS
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import Location, Node, NodeKind
from sharpcheck.model.findings import Code
from sharpcheck.model.port import LayerError

_SAME_LOSS = 1e-3


class StepComparer:
    def __init__(self, wants_layers: bool) -> None:
        self.results: int | None = None
        self.layers: tuple[LayerError, ...] = ()
        self._wants_layers = wants_layers
        self._warnings: list[list[Draft]] = []
        self._logs: Counter[frozenset[Location | None]] = Counter()
        self.steps = 0
        """That have agreed."""
        self.grads = GradCheck()
        self._updates = UpdateCheck()
        self._settings_seen: set[tuple[str, object]] = set()
        self._largest_loss = 0.0
        self._has_trained = False

    def handed_over(self, both: BothSteps) -> Iterator[list[Draft]]:
        """What the original has been given of the port's, so that the comparison can go on."""
        yield from weight_checks.starts(both)
        reply, note = both.reply, "The original was given the port's."
        if reply.redrawn is not None:
            message = "the random numbers differ from the original's, starting here"
            draft = Draft(Code.PORT_DRAWS, "draws", "one stream", "another")
            yield wording.finding([draft], message, reply.redrawn, notes=[note])
        if reply.redrawn_on_host is not None:
            message = "the random numbers come from another kind of generator than the original's, starting here"
            note += " What each program computes from them is compared."
            draft = Draft(Code.PORT_RANDOM_DATA, "draws", "one generator", "another")
            yield wording.finding([draft], message, reply.redrawn_on_host, notes=[note])

    def first_difference(self, both: BothSteps) -> list[Draft] | None:
        """Raises CannotCompare if the two cannot be compared."""
        port, original = both.sides
        if not (both.number or original.updates):
            return self._in_prediction(both)
        found = self._in_training(both)
        if self._wants_layers and port.updates and original.updates and (found or not self.layers):
            self.layers = layers.errors(both, both.losses[0], 0 if found else None)
        return found

    def _in_prediction(self, both: BothSteps) -> list[Draft] | None:
        self.results = 0
        check = outcome_checks.OutcomeCheck(both)
        try:
            found = check.in_prediction() or self._in_fine_settings(both)
        finally:
            self.layers = layers.errors(both, check.ends, check.first_wrong) if self._wants_layers else ()
        if not found and both.port.backwards and both.original.backwards:
            found = (
                weight_checks.parameters(both)
                or self.grads.explain(both, self.grads.measure(both))
                or self.grads.unresolved
            )
        if not found:
            self.results = check.count
            self._warnings = [each for each in (check.warning, weight_checks.precision(both)) if each]
        return found

    def _in_training(self, both: BothSteps) -> list[Draft] | None:
        port, original = both.sides
        wrong = self.grads.measure(both)
        self._has_trained |= bool(original.updates and original.grads)
        if found := weight_checks.set_starts(both):
            return found
        if port.updates and original.updates:
            found = (
                weight_checks.parameters(both)
                or weight_checks.state(both, of_statistics=False)
                or _in_shared_draw(both)
                or self._in_passes(both)
                or self.grads.explain(both, wrong)
                or self._in_fine_settings(both)
                or weight_checks.state(both, of_statistics=True)
                or self._updates(both)
                or self._in_logs(both)
            )
            if found is None:
                self.steps += 1
            elif found[0].step is not None:
                self.steps -= both.number - found[0].step
            return found
        found = self._in_passes(both)
        if port.backwards and original.backwards and not (port.updates or original.updates):
            found = found or weight_checks.parameters(both) or self.grads.explain(both, wrong)
        return found or self.grads.unresolved or self._in_endings(both) or self._in_logs(both)

    def require_training(self) -> None:
        if not self._has_trained:
            raise CannotCompare(
                "the original never trains: it takes no step that updates a parameter from its gradient"
            )

    def harmless(self, both: BothSteps) -> Iterator[list[Draft]]:
        """Of a step that agrees."""
        yield from self._warnings
        port, original = both.port.loss, both.original.loss
        if port is not None and original is not None and math.isfinite(port + original):
            self._largest_loss = max(self._largest_loss, abs(port))
            if abs(port - original) > max(_SAME_LOSS, 8 * both.rounding) * self._largest_loss + 1e-6:
                draft = Draft(Code.PORT_LOSS, "loss", wording.show(port), wording.show(original))
                message = (
                    f"the loss is {draft.torchsharp}, and in the original {draft.pytorch}, though the updates agree"
                )
                yield wording.finding([draft], message, both.backwards)
        if found := _needless_grads(both):
            yield found

    def _in_logs(self, both: BothSteps) -> list[Draft] | None:
        if not outcome_checks.may_differ(both):
            return None
        # The same lines log in every step, and to look costs more than the step.
        lines = frozenset(each.place for side in both.sides for each in side.readouts)
        self._logs[lines] += 1
        return outcome_checks.OutcomeCheck(both).in_training() if self._logs[lines].bit_count() <= 2 else None

    def _in_passes(self, both: BothSteps) -> list[Draft] | None:
        if not (both.port.has_side_passes and both.original.has_side_passes):
            return None
        divergence = passes.divergence_in_passes(both.search, *both.losses, trusts_data=both.reply.uncertain is None)
        return both.finding_at(divergence) if divergence else None

    def _in_fine_settings(self, both: BothSteps) -> list[Draft] | None:
        here, there = ({(op, wording.show(value)) for op, value in side.fine_settings} for side in both.sides)
        if not (odd := (here ^ there) - self._settings_seen):
            return None
        self._settings_seen |= odd
        search, ops = both.search, {op for op, _ in odd}
        calls = [
            [each for each in side.nodes if each.op in ops and each.inputs] for side in (search.port, search.original)
        ]
        for one, other in itertools.product(*calls):
            settings = _fine_setting(one), _fine_setting(other)
            if one.op != other.op or settings[0] == settings[1] or one.kind is not NodeKind.ACTIVATION:
                continue
            if search.same_inputs(one, other) and (not one.is_use or search.share_weights(one, other)):
                name = FINE_SETTINGS[one.op][0]
                message = f"{one.op}() has {name} {settings[0]}, and in the original {settings[1]}"
                [first, *_] = both.finding_at(Divergence(one, other))
                first = replace(first, message=message, rule=Draft.rule, values=None)
                return [replace(first, subject=name, torchsharp=settings[0], pytorch=settings[1])]
        return None

    def _in_endings(self, both: BothSteps) -> list[Draft] | None:
        """At least one of the two has ended."""
        port, original = both.sides
        if not original.updates:
            self.require_training()
        if bool(port.updates) == bool(original.updates):
            return None
        side, other = ("port", "original") if port.updates else ("original", "port")
        taken = f"after {wording.count(self.steps, 'step')}" if self.steps else "without a step"
        counts = [f"{self.steps + 1} or more" if each.updates else str(self.steps) for each in both.sides]
        return wording.finding(
            [Draft(Code.PORT_STEPS, "steps", *counts)],
            f"the {other} ends {taken}, and the {side} keeps training",
            (both.steps[0] or both.backwards[0], both.steps[1]),
            notes=[f"If that is intended, compare with --steps {self.steps}."] if self.steps else [],
        )


def _in_shared_draw(both: BothSteps) -> list[Draft] | None:
    if (draw := both.reply.shared_draw) is None or draw.source is None:
        return None
    message = f"the original makes two draws with {draw.op}() for this step, and the port only this one"
    return wording.finding([Draft(Code.PORT_DATA, "draws", "1", "2")], message, (draw.source.place, draw.place))


def _fine_setting(node: Node) -> str:
    return wording.show(dict(node.settings).get(*FINE_SETTINGS[node.op]))


def _needless_grads(both: BothSteps) -> list[Draft] | None:
    port, original = both.port.uses, both.original.uses
    for link in both.links:
        key, key_there = link.port[0], link.original[0]
        is_untracked_there = (key_there, False) in original and (key, False) not in port
        if is_untracked_there and port.get((key, True), 0) > original.get((key_there, True), 0):
            nodes = both.port.nodes
            trained = ancestors(nodes, both.losses[0], of_grads=True)
            uses = [node for node in nodes if node.is_use and key in node.weights]
            if use := next((node for node in uses if node.index not in trained), uses[-1] if uses else None):
                uses_there = (node for node in both.search.original.nodes if node.is_use and key_there in node.weights)
                there = next((node for node in uses_there if not any(node.tracked)), None)
                return wording.finding(
                    [Draft(Code.PORT_GRAD_MODE, "grad mode", "on", "off")],
                    "this pass tracks gradients, and the original's does not",
                    (use.place, there.place if there else None),
                    layers=(use.layer, there.layer if there else None),
                )
    return None
