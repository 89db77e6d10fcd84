"""Compares the grads that a step uses, and finds out why they differ."""

from __future__ import annotations

import math
import re
from dataclasses import replace

import numpy

from sharpcheck.features.ports import closeness, half_precision, remarks
from sharpcheck.features.ports.matching import distance
from sharpcheck.features.ports.narrowing import FINEST, ROUNDING, SAME, Parting
from sharpcheck.features.ports.records import Kind
from sharpcheck.features.ports.remarks import Remark
from sharpcheck.features.ports.tape import ancestors
from sharpcheck.features.ports.trial import Pair, Trial
from sharpcheck.model.findings import Code, Item

_KINKED = re.compile(r"relu|(?<!soft)(max|min)|abs|l1|clamp|clip|hardtanh|threshold|topk|sort|where|sign|round|floor")
_NOISE_OF_FLIPS = 2e-3
_OTHER_GRADS = "the same forward pass gives other grads than in the original"


class GradCheck:
    def __init__(self) -> None:
        self.error: float | None = None
        """Of the latest step, as a share of the port's largest grad so far."""
        self._scale = closeness.Scale()
        self._suspects: dict[frozenset[int], tuple[Remark, int]] = {}
        self._steps = 0
        self._has_agreed = False
        self._faint_steps = self._coarse_steps = 0

    @property
    def unrefuted(self) -> Remark | None:
        """A difference that was put down to rounding, where no step has shown that the two can agree."""
        return None if self._has_agreed else next((remark for remark, _ in self._suspects.values()), None)

    def measure(self, trial: Trial) -> list[Pair]:
        """Those that differ."""
        self._scale.begin_step(iter(trial.port.grads.values()), trial.rounding)
        pairs = self._pairs(trial)
        errors = [closeness.error_of(each.port, each.original) for each in pairs]
        self.error = (max(errors) / self._scale.run if self._scale.run else 0.0) if pairs else None
        return [each for each, error in zip(pairs, errors, strict=True) if error > self._scale.allowed(each.port)]

    def explain(self, trial: Trial, wrong: list[Pair]) -> Remark | None:
        self._steps += 1
        stepped = frozenset(trial.port.updates)
        suspect = self._suspects.pop(stepped, None)
        if not wrong:
            self._has_agreed = True
            return self._in_clipped_grads(trial) or self._in_faint_grads(trial) or self._in_half_precision(trial)
        if suspect is not None:
            return replace(suspect[0], steps_ago=self._steps - suspect[1])
        if parting := trial.narrowing.parting(*trial.losses):
            return self._with_outcome(trial, trial.remark_on(parting), wrong)
        if remark := self._in_handling(trial, wrong) or self._in_flow(trial, wrong):
            return remark
        if (parting := _hidden_from_loss(trial)) is None:
            remark = self._remark(trial, wrong, _OTHER_GRADS)
            remark.cause = trial.port.custom_backward
        else:
            remark = self._with_outcome(trial, trial.remark_on(parting), wrong)
        if not all(self._scale.is_near(each.port, each.original) for each in wrong) or not _may_have_flipped(trial):
            return remark
        if self._is_slight(trial) and _has_flipped(trial):
            return None
        # A last bit that flips a maximum spoils one step. A mistake spoils the next one too.
        self._suspects[stepped] = remark, self._steps
        return None

    def _in_clipped_grads(self, trial: Trial) -> Remark | None:
        """Clipping can make equal grads of a loss that has the wrong scale, for as long as they are large."""
        port, original = trial.sides
        if not port.grad_edits or len(port.grad_edits) != len(original.grad_edits) or _same_loss(trial):
            return None
        pairs = trial.pairs(port.raw_grads, original.raw_grads)
        wrong = [each for each in pairs if not self._scale.is_near(each.port, each.original)]
        parting = trial.narrowing.parting(*trial.losses) if wrong else None
        return self._with_outcome(trial, trial.remark_on(parting), wrong) if parting else None

    def _in_faint_grads(self, trial: Trial) -> Remark | None:
        """A grad that is small beside the others may be noise. It is not if a layer's input is off as well."""
        faint = [each for each in self._pairs(trial) if self._scale.is_faintly_off(each.port, each.original)]
        self._faint_steps += bool(faint)
        # Noise comes in every step, and to look costs more than the step.
        if not faint or self._faint_steps.bit_count() > 2:
            return None
        parting = trial.narrowing.before_a_layer(*trial.losses)
        return self._with_outcome(trial, trial.remark_on(parting), faint) if parting else None

    def _in_half_precision(self, trial: Trial) -> Remark | None:
        pairs = self._pairs(trial) if self._scale.is_coarse else []
        off = [each for each in pairs if distance(each.port, each.original) > SAME]
        self._coarse_steps += bool(off)
        if not off or self._coarse_steps.bit_count() > 2:
            return None
        search = half_precision.Search(trial)
        if parting := search.parting():
            return self._with_outcome(trial, trial.remark_on(parting), off)
        if not search.are_grads_off(pairs, self._scale.run / (self._scale.step or 1)):
            return None
        if remark := self._in_handling(trial, off):
            return remark
        if parting := trial.narrowing.parting(*trial.losses):
            return self._with_outcome(trial, trial.remark_on(parting), off)
        return self._in_flow(trial, off) or self._remark(trial, off, _OTHER_GRADS)

    def _pairs(self, trial: Trial) -> list[Pair]:
        port, original = trial.sides
        pairs = []
        for link in trial.links:
            updates = port.updates.get(link.port[0]), original.updates.get(link.original[0])
            is_stepped = all(updates) or not (port.updates or original.updates)
            if is_stepped and (pair := trial.pair(link, port.grads, original.grads)):
                if (weight := link.of_port(port.before)) is not None:
                    pair = replace(pair, port=closeness.grad_for_original(pair.port, weight, *updates, pair.original))
                pairs.append(pair)
        return pairs

    def _is_slight(self, trial: Trial) -> bool:
        pairs = self._pairs(trial)
        error = math.hypot(*(numpy.linalg.norm(each.port - each.original) for each in pairs))
        return error <= _NOISE_OF_FLIPS * math.hypot(*(numpy.linalg.norm(each.port) for each in pairs))

    def _in_handling(self, trial: Trial, wrong: list[Pair]) -> Remark | None:
        """In what is done to the grads before the first backward, and after the last."""
        port, original = trial.sides
        raw = [trial.pair(each.link, port.raw_grads, original.raw_grads) for each in wrong]
        edits = [next(reversed(side.grad_edits), None) for side in trial.sides]
        if any(edits) and all(
            not each or closeness.error_of(each.port, each.original) <= self._scale.allowed(each.port) for each in raw
        ):
            if all(edits):
                message = f"{edits[0].title} leaves other grads than the original has at its step"  # type: ignore[union-attr]
            else:
                message = (
                    f"only the {'port' if edits[0] else 'original'} changes its grads between backward() and the step"
                )
            remark = self._remark(trial, wrong, message)
            remark.layer = remark.original_layer = None
            remark.place, remark.original = edits[0] or trial.steps[0], edits[1] or trial.steps[1]
            return remark
        link = wrong[0].link
        kept = link.port[0] in port.uncleared, link.original[0] in original.uncleared
        if kept[0] != kept[1]:
            cleared = port.cleared.get(link.port[0]), original.cleared.get(link.original[0])
            side, other = ("port", "original") if kept[0] else ("original", "port")
            remark = self._remark(
                trial, wrong, f"the {side} adds to grads from an earlier step, which the {other} has cleared"
            )
            remark.place = remark.place if kept[0] else cleared[0] or remark.place
            remark.original = cleared[1] or remark.original if kept[0] else remark.original
            remark.layer = remark.original_layer = None
            remark.cause = cleared[0] if kept[0] else None
            return remark
        return None

    def _in_flow(self, trial: Trial, wrong: list[Pair]) -> Remark | None:
        if (cut := trial.narrowing.cut_in_grads(*trial.losses)) is not None:
            return self._of_cut(trial, wrong, cut)
        for pair in wrong:
            has = pair.link.port[0] in trial.port.grads, pair.link.original[0] in trial.original.grads
            if has[0] != has[1]:
                message = f"{trial.name_of(pair.link)} gets a grad only in the {'port' if has[0] else 'original'}"
                return self._remark(trial, wrong, message)
        if len(trial.port.backwards) != len(trial.original.backwards) and not _same_loss(trial):
            calls = (remarks.count(len(side.backwards), "backward") for side in trial.sides)
            return self._remark(trial, wrong, "the step follows {}, and in the original {}".format(*calls))
        return None

    def _of_cut(self, trial: Trial, wrong: list[Pair], cut: Parting) -> Remark:
        here, there = cut.port or cut.agreed, cut.original or cut.agreed_there
        assert here is not None and there is not None
        if cut.port is None:
            message = f"grads flow back through this {here.op}(), and in the original they do not"
        else:
            message = f"no grads flow back through this {here.op}(), and in the original they do"
        remark = self._remark(trial, wrong, message)
        remark.place, remark.original, remark.layer, remark.original_layer = (
            here.place,
            there.place,
            here.layer,
            there.layer,
        )
        remark.notes.append(
            f"Look for a detach() or a no_grad() that only the {'port' if cut.port else 'original'} has."
        )
        return remark

    def _remark(self, trial: Trial, wrong: list[Pair], message: str) -> Remark:
        here, there = trial.weights_of(wrong[0].link)
        return Remark(
            Code.PORT_GRAD, *trial.backwards, message, self._items(trial, wrong), None, here.layer, there.layer
        )

    def _with_outcome(self, trial: Trial, remark: Remark, wrong: list[Pair]) -> Remark:
        losses = trial.port.loss, trial.original.loss
        if not _same_loss(trial):
            remark.items.append(remarks.sides("loss", map(remarks.show, losses)))
        remark.items += self._items(trial, wrong[:1])
        return remark

    def _items(self, trial: Trial, wrong: list[Pair]) -> list[Item]:
        return [
            remarks.item_of(
                f"{trial.name_of(each.link)}.grad", each.port, each.original, self._scale.allowed(each.port)
            )
            for each in wrong
        ]


def _same_loss(trial: Trial) -> bool:
    return math.isclose(trial.port.loss or 0, trial.original.loss or 0, rel_tol=ROUNDING)


def _kinks(trial: Trial) -> list[int]:
    nodes = trial.port.nodes
    return [at for at in ancestors(nodes, trial.losses[0], of_grads=True) if _KINKED.search(nodes[at].op)]


def _may_have_flipped(trial: Trial) -> bool:
    """Only an input that is not the original's bit for bit can."""
    side = trial.narrowing.port
    return any(side.pool.nearest(each)[0] for at in _kinks(trial) for each in side.inputs(side.nodes[at], Kind.LEARNED))


def _hidden_from_loss(trial: Trial) -> Parting | None:
    """With the losses equal, calls that differ in kind are more likely to be another spelling than the mistake."""
    finer = (trial.narrowing.parting(*trial.losses, floor) for floor in (ROUNDING / 5, FINEST))
    alike = (each for each in finer if each and each.port and each.original and each.port.op == each.original.op)
    return trial.narrowing.before_a_layer(*trial.losses) or next(alike, None)


def _has_flipped(trial: Trial) -> bool:
    """Whether an element that is zero within rounding has another sign on each side, where that decides a grad."""
    side = trial.narrowing.port
    for given in (each for at in _kinks(trial) for each in side.inputs(side.nodes[at], Kind.LEARNED)):
        other = side.counterpart(given)
        if other is None or given.value is None or other.value is None:
            continue
        if ((given.value > 0).reshape(-1) != (other.value > 0).reshape(-1)).any():
            return True
    return False
