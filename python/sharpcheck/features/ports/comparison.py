"""Judges each step of the two programs, up to the first that differs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from sharpcheck.features.ports import passes, remarks, weight_checks
from sharpcheck.features.ports.grad_checks import GradCheck
from sharpcheck.features.ports.narrowing import Parting
from sharpcheck.features.ports.recorder import FINE_SETTINGS
from sharpcheck.features.ports.records import Kind, Node
from sharpcheck.features.ports.remarks import Obstacle, Remark
from sharpcheck.features.ports.tape import ancestors
from sharpcheck.features.ports.trial import Trial
from sharpcheck.features.ports.update_checks import UpdateCheck
from sharpcheck.model.findings import Code, Item

_SAME_LOSS = 1e-3


class Comparison:
    def __init__(self) -> None:
        self.steps = 0
        """That have agreed."""
        self.grads = GradCheck()
        self._updates = UpdateCheck()
        self._settings_seen: set[tuple[str, object]] = set()
        self._largest_loss = 0.0
        self._has_trained = False

    def handed_over(self, trial: Trial) -> Iterator[Remark]:
        """What the original has been given of the port's, so that the comparison can go on."""
        yield from weight_checks.starts(trial)
        account = trial.account
        if account.redrawn is not None:
            message = "the random numbers are not the original's, from here on"
            note = "The original was given the port's."
            yield Remark(
                Code.PORT_DRAWS, *account.redrawn, message, [Item("draws", "one stream", "another")], notes=[note]
            )
        if account.redrawn_on_host is not None:
            message = "the random numbers come from another kind of generator than the original's, from here on"
            note = "The original was given the port's. What the two make of them is compared."
            item = Item("draws", "one generator", "another")
            yield Remark(Code.PORT_RANDOM_DATA, *account.redrawn_on_host, message, [item], notes=[note])

    def first_difference(self, trial: Trial) -> Remark | None:
        """Raises Obstacle if the two cannot be compared."""
        port, original = trial.sides
        wrong = self.grads.measure(trial)
        self._has_trained |= bool(original.updates and original.grads)
        if found := weight_checks.set_starts(trial):
            return found
        if port.updates and original.updates:
            found = (
                weight_checks.parameters(trial)
                or weight_checks.state(trial, of_statistics=False)
                or _in_shared_draw(trial)
                or self._in_passes(trial)
                or self.grads.explain(trial, wrong)
                or self._in_fine_settings(trial)
                or weight_checks.state(trial, of_statistics=True)
                or self._updates(trial)
            )
            self.steps += 1 if found is None else -found.steps_ago
            return found
        found = self._in_passes(trial)
        if port.backwards and original.backwards and not (port.updates or original.updates):
            found = found or weight_checks.parameters(trial) or self.grads.explain(trial, wrong)
        return found or self.grads.unrefuted or self._in_endings(trial)

    def require_training(self) -> None:
        if not self._has_trained:
            raise Obstacle("the original never trains: it takes no step that updates a parameter from its grad")

    def harmless(self, trial: Trial) -> Iterator[Remark]:
        """Of a step that agrees."""
        port, original = trial.port.loss, trial.original.loss
        if port is not None and original is not None and math.isfinite(port + original):
            self._largest_loss = max(self._largest_loss, abs(port))
            if abs(port - original) > max(_SAME_LOSS, 8 * trial.rounding) * self._largest_loss + 1e-6:
                item = Item("loss", remarks.show(port), remarks.show(original))
                message = f"the loss is {item.torchsharp}, and in the original {item.pytorch}, though the updates agree"
                yield Remark(Code.PORT_LOSS, *trial.backwards, message, [item])
        if remark := _needless_grads(trial):
            yield remark

    def _in_passes(self, trial: Trial) -> Remark | None:
        if not (trial.port.has_side_passes and trial.original.has_side_passes):
            return None
        parting = passes.parting_in_passes(trial.narrowing, *trial.losses, trusts_data=trial.account.doubt is None)
        return trial.remark_on(parting) if parting else None

    def _in_fine_settings(self, trial: Trial) -> Remark | None:
        here, there = ({(op, remarks.show(value)) for op, value in side.fine_settings} for side in trial.sides)
        if not (odd := (here ^ there) - self._settings_seen):
            return None
        self._settings_seen |= odd
        narrowing, ops = trial.narrowing, {op for op, _ in odd}
        calls = [
            [each for each in side.nodes if each.op in ops and each.inputs]
            for side in (narrowing.port, narrowing.original)
        ]
        for one, other in itertools.product(*calls):
            settings = _fine_setting(one), _fine_setting(other)
            if one.op != other.op or settings[0] == settings[1] or one.kind is not Kind.LEARNED:
                continue
            if narrowing.same_inputs(one, other) and (not one.is_use or narrowing.share_weights(one, other)):
                name = FINE_SETTINGS[one.op][0]
                message = f"{one.op}() has {name} {settings[0]}, and in the original {settings[1]}"
                return replace(trial.remark_on(Parting(one, other)), message=message, items=[Item(name, *settings)])
        return None

    def _in_endings(self, trial: Trial) -> Remark | None:
        """At least one of the two has ended."""
        port, original = trial.sides
        if not original.updates:
            self.require_training()
        if bool(port.updates) == bool(original.updates):
            return None
        side, other = ("port", "original") if port.updates else ("original", "port")
        taken = f"after {remarks.count(self.steps, 'step')}" if self.steps else "without a step"
        counts = [f"{self.steps + 1} or more" if each.updates else str(self.steps) for each in trial.sides]
        remark = Remark(
            Code.PORT_STEPS,
            None,
            trial.steps[1],
            f"the {other} ends {taken}, and the {side} trains on",
            [remarks.sides("steps", counts)],
        )
        remark.place = trial.steps[0] or trial.backwards[0]
        if self.steps:
            remark.notes.append(f"If that is meant, compare with --steps {self.steps}.")
        return remark


def _in_shared_draw(trial: Trial) -> Remark | None:
    if (draw := trial.account.shared_draw) is None or draw.source is None:
        return None
    message = f"the original makes two draws with {draw.op}() for this step, and the port only this one"
    return Remark(Code.PORT_DATA, draw.source.place, draw.place, message, [Item("draws", "1", "2")])


def _fine_setting(node: Node) -> str:
    return remarks.show(dict(node.settings).get(*FINE_SETTINGS[node.op]))


def _needless_grads(trial: Trial) -> Remark | None:
    port, original = trial.port.uses, trial.original.uses
    for link in trial.links:
        key, key_there = link.port[0], link.original[0]
        is_untracked_there = (key_there, False) in original and (key, False) not in port
        if is_untracked_there and port.get((key, True), 0) > original.get((key_there, True), 0):
            nodes = trial.port.nodes
            trained = ancestors(nodes, trial.losses[0], of_grads=True)
            uses = [node for node in nodes if node.is_use and key in node.weights]
            if use := next((node for node in uses if node.index not in trained), uses[-1] if uses else None):
                there = next(
                    (
                        node
                        for node in trial.narrowing.original.nodes
                        if node.is_use and key_there in node.weights and not any(node.tracked)
                    ),
                    None,
                )
                message = "this pass tracks grads, and the original's does not"
                item = Item("grad mode", "on", "off")
                return Remark(
                    Code.PORT_GRAD_MODE,
                    use.place,
                    there.place if there else None,
                    message,
                    [item],
                    None,
                    use.layer,
                    there.layer if there else None,
                )
    return None
