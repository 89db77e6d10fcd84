"""Compares the gradients that a step uses, and finds out why they differ."""

import math
import re
from dataclasses import replace

import numpy

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.features.ports import closeness
from sharpcheck.features.ports.comparing import half_precision, wording
from sharpcheck.features.ports.comparing.both_steps import BothSteps, LinkedValues
from sharpcheck.features.ports.comparing.divergence import FINEST, ROUNDING, SAME, Divergence
from sharpcheck.features.ports.comparing.matching import distance
from sharpcheck.features.ports.recording.tape import ancestors
from sharpcheck.features.ports.records import Location, Node, NodeKind
from sharpcheck.model.findings import Code

_KINKED = re.compile(r"relu|(?<!soft)(max|min)|abs|l1|clamp|clip|hardtanh|threshold|topk|sort|where|sign|round|floor")
_NOISE_OF_FLIPS = 2e-3
_OTHER_GRADS = "the same forward pass gives different gradients than in the original"


class GradCheck:
    def __init__(self) -> None:
        self.error: float | None = None
        """Of the latest step, as a share of the port's largest gradient so far."""
        self._scale = closeness.StepTolerance()
        self._suspects: dict[frozenset[int], tuple[list[Draft], int]] = {}
        self._steps = 0
        self._has_agreed = False
        self._faint_steps = self._coarse_steps = 0

    @property
    def unresolved(self) -> list[Draft] | None:
        """A difference that was put down to rounding, where no step has shown that the two can agree."""
        return None if self._has_agreed else next((found for found, _ in self._suspects.values()), None)

    def measure(self, both: BothSteps) -> list[LinkedValues]:
        """Those that differ."""
        self._scale.begin_step(map(closeness.largest, both.port.grads.values()), both.rounding)
        pairs = self._pairs(both)
        errors = [closeness.error_of(each.port, each.original) for each in pairs]
        self.error = (max(errors) / self._scale.run if self._scale.run else 0.0) if pairs else None
        return [each for each, error in zip(pairs, errors, strict=True) if error > self._scale.allowed(each.port)]

    def explain(self, both: BothSteps, wrong: list[LinkedValues]) -> list[Draft] | None:
        self._steps += 1
        stepped = frozenset(both.port.updates)
        suspect = self._suspects.pop(stepped, None)
        if not wrong:
            self._has_agreed = True
            return self._in_clipped_grads(both) or self._in_faint_grads(both) or self._in_half_precision(both)
        if suspect is not None:
            found, seen_at = suspect
            found[0].step = both.number - (self._steps - seen_at)
            return found
        if divergence := both.search.divergence(*both.losses):
            return self._at_divergence(both, divergence, wrong)
        if explained := self._in_handling(both, wrong) or self._in_flow(both, wrong):
            return explained
        if (divergence := _hidden_from_loss(both)) is None:
            found = self._at_backward(both, wrong, _OTHER_GRADS, both.port.custom_backward)
        else:
            found = self._at_divergence(both, divergence, wrong)
        if not all(self._scale.is_near(each.port, each.original) for each in wrong) or not _may_have_flipped(both):
            return found
        if self._is_slight(both) and _has_flipped(both):
            return None
        # A last bit that flips a maximum affects one step. A mistake affects the next one too.
        self._suspects[stepped] = found, self._steps
        return None

    def _in_clipped_grads(self, both: BothSteps) -> list[Draft] | None:
        """Clipping can make equal gradients of a loss that has the wrong scale, for as long as they are large."""
        port, original = both.sides
        if not port.grad_edits or len(port.grad_edits) != len(original.grad_edits) or _same_loss(both):
            return None
        pairs = both.pairs(port.raw_grads, original.raw_grads)
        wrong = [each for each in pairs if not self._scale.is_near(each.port, each.original)]
        divergence = both.search.divergence(*both.losses) if wrong else None
        return self._at_divergence(both, divergence, wrong) if divergence else None

    def _in_faint_grads(self, both: BothSteps) -> list[Draft] | None:
        """A gradient that is small beside the others may be noise. It is not if a layer's input is off as well."""
        faint = [each for each in self._pairs(both) if self._scale.is_faintly_off(each.port, each.original)]
        self._faint_steps += bool(faint)
        # Noise comes in every step, and to look costs more than the step.
        if not faint or self._faint_steps.bit_count() > 2:
            return None
        divergence = both.search.before_a_layer(*both.losses)
        return self._at_divergence(both, divergence, faint) if divergence else None

    def _in_half_precision(self, both: BothSteps) -> list[Draft] | None:
        pairs = self._pairs(both) if self._scale.is_coarse else []
        off = [each for each in pairs if distance(each.port, each.original) > SAME]
        self._coarse_steps += bool(off)
        if not off or self._coarse_steps.bit_count() > 2:
            return None
        precise = half_precision.HalfPrecisionSearch(both, both.losses)
        if divergence := precise.divergence():
            return self._at_divergence(both, divergence, off)
        if not precise.are_grads_off(pairs, self._scale.run / (self._scale.step or 1)):
            return None
        if found := self._in_handling(both, off):
            return found
        if divergence := both.search.divergence(*both.losses):
            return self._at_divergence(both, divergence, off)
        return self._in_flow(both, off) or self._at_backward(both, off, _OTHER_GRADS)

    def _pairs(self, both: BothSteps) -> list[LinkedValues]:
        port, original = both.sides
        pairs = []
        for link in both.links:
            updates = both.updates_of(link)
            is_stepped = all(updates) or not (port.updates or original.updates)
            if is_stepped and (pair := both.pair(link, port.grads, original.grads)):
                if (weight := link.of_port(port.before)) is not None:
                    pair = replace(pair, port=closeness.grad_for_original(pair.port, weight, *updates, pair.original))
                pairs.append(pair)
        return pairs

    def _is_slight(self, both: BothSteps) -> bool:
        pairs = self._pairs(both)
        error = math.hypot(*(numpy.linalg.norm(each.port - each.original) for each in pairs))
        return error <= _NOISE_OF_FLIPS * math.hypot(*(numpy.linalg.norm(each.port) for each in pairs))

    def _in_handling(self, both: BothSteps, wrong: list[LinkedValues]) -> list[Draft] | None:
        """In what is done to the gradients before the first backward, and after the last."""
        port, original = both.sides
        raw = [both.pair(each.link, port.raw_grads, original.raw_grads) for each in wrong]
        edits = [next(reversed(side.grad_edits), None) for side in both.sides]
        if any(edits) and all(
            not each or closeness.error_of(each.port, each.original) <= self._scale.allowed(each.port) for each in raw
        ):
            side = "port" if edits[0] else "original"
            message = f"only the {side} changes its gradients between backward() and the step"
            if edits[0] and edits[1]:
                message = f"after {edits[0].title}, the gradients differ from those that the original's step uses"
            places = edits[0] or both.steps[0], edits[1] or both.steps[1]
            return wording.finding(self._drafts(both, wrong), message, places)
        link, (here, there) = wrong[0].link, both.backwards
        kept = link.port[0] in port.uncleared, link.original[0] in original.uncleared
        if kept[0] == kept[1]:
            return None
        side, other = ("port", "original") if kept[0] else ("original", "port")
        message = f"the {side} adds to gradients from an earlier step, which the {other} has cleared"
        cleared = port.cleared.get(link.port[0]), original.cleared.get(link.original[0])
        places = (here, cleared[1] or there) if kept[0] else (cleared[0] or here, there)
        return wording.finding(self._drafts(both, wrong), message, places, cause=cleared[0] if kept[0] else None)

    def _in_flow(self, both: BothSteps, wrong: list[LinkedValues]) -> list[Draft] | None:
        if (cut := both.search.cut_in_grads(*both.losses)) is not None:
            return self._of_cut(both, wrong, cut)
        for pair in wrong:
            has = pair.link.port[0] in both.port.grads, pair.link.original[0] in both.original.grads
            if has[0] != has[1]:
                message = f"{both.name_of(pair.link)} gets a gradient only in the {'port' if has[0] else 'original'}"
                return self._at_backward(both, wrong, message)
        if len(both.port.backwards) != len(both.original.backwards) and not _same_loss(both):
            calls = (wording.count(len(side.backwards), "backward") for side in both.sides)
            return self._at_backward(both, wrong, "the step follows {}, and in the original {}".format(*calls))
        return None

    def _of_cut(self, both: BothSteps, wrong: list[LinkedValues], cut: Divergence) -> list[Draft]:
        here, there = cut.port or cut.agreed, cut.original or cut.agreed_there
        assert here is not None and there is not None
        if cut.port is None:
            message = f"gradients flow back through this {here.op}(), and in the original they do not"
        else:
            message = f"no gradients flow back through this {here.op}(), and in the original they do"
        note = f"Look for a detach() or a no_grad() that only the {'port' if cut.port else 'original'} has."
        places, layers = (here.place, there.place), (here.layer, there.layer)
        return wording.finding(self._drafts(both, wrong), message, places, layers=layers, notes=[note])

    def _at_backward(
        self, both: BothSteps, wrong: list[LinkedValues], message: str, cause: Location | None = None
    ) -> list[Draft]:
        layers = both.layers_of(wrong[0].link)
        return wording.finding(self._drafts(both, wrong), message, both.backwards, layers=layers, cause=cause)

    def _at_divergence(self, both: BothSteps, divergence: Divergence, wrong: list[LinkedValues]) -> list[Draft]:
        """With what it does to the loss and to the first gradient."""
        found = both.finding_at(divergence)
        loss = Draft(found[0].code, "loss", wording.show(both.port.loss), wording.show(both.original.loss))
        return found + ([] if _same_loss(both) else [loss]) + self._drafts(both, wrong[:1])

    def _drafts(self, both: BothSteps, wrong: list[LinkedValues]) -> list[Draft]:
        name_of, allowed = both.name_of, self._scale.allowed
        return [
            wording.of_values(Code.PORT_GRAD, f"{name_of(it.link)}.grad", it.port, it.original, allowed(it.port))
            for it in wrong
        ]


def _same_loss(both: BothSteps) -> bool:
    return math.isclose(both.port.loss or 0, both.original.loss or 0, rel_tol=ROUNDING)


def _inputs_of_kinks(both: BothSteps) -> list[Node]:
    nodes, side = both.port.nodes, both.search.port
    kinks = (nodes[at] for at in ancestors(nodes, both.losses[0], of_grads=True) if _KINKED.search(nodes[at].op))
    return [each for kink in kinks for each in side.inputs(kink, NodeKind.ACTIVATION)]


def _may_have_flipped(both: BothSteps) -> bool:
    """Only an input that is not the original's bit for bit can."""
    return any(both.search.port.others.nearest(each)[0] for each in _inputs_of_kinks(both))


def _hidden_from_loss(both: BothSteps) -> Divergence | None:
    """With the losses equal, calls that differ in kind are more likely to be another spelling than the mistake."""
    finer = (both.search.divergence(*both.losses, floor) for floor in (ROUNDING / 5, FINEST))
    alike = (each for each in finer if each and each.port and each.original and each.port.op == each.original.op)
    return both.search.before_a_layer(*both.losses) or next(alike, None)


def _has_flipped(both: BothSteps) -> bool:
    """Whether an element that is zero within rounding has another sign on each side, where that decides a gradient."""
    for given in _inputs_of_kinks(both):
        other = both.search.port.counterpart(given)
        if other is None or given.value is None or other.value is None:
            continue
        if ((given.value > 0).reshape(-1) != (other.value > 0).reshape(-1)).any():
            return True
    return False
