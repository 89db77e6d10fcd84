"""Takes as input the draws that the twins cannot repeat: a real GPU's, or an old libtorch's. And only the draws."""

import math

import torch

from sharpcheck.engine.checks import draws
from sharpcheck.engine.checks.comparison import Comparison
from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import doubts
from sharpcheck.engine.twins.insides import Dropout
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import overwrite, tensors_in
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_FALSE_ALARM_RATE = 1e-9
_ALWAYS_TESTED = 8


class TakenDraws:
    """For one stretch of a call that `is_drawn_otherwise`. `made` is what the twin has at its end."""

    def __init__(self, comparison: Comparison, call: TwinCall, shown: events.Value, made: object) -> None:
        """Before the two sides are compared."""
        self._comparison, self._call, self._made = comparison, call, tensors_in(made)
        dropouts = call.insides.dropouts if call.insides else []
        self._is_recovered = False
        for view, twin in zip(events.tensor_views_in(shown), self._made, strict=False):
            if len(dropouts) == 1 and twin is dropouts[0].result:
                is_repeated = call.is_in_step and twin.device == view.data.device and torch.equal(twin, view.data)
                self._is_recovered = is_repeated or _recover(dropouts[0], view.data)
        self._is_one_dropout = len(dropouts) == 1 and dropouts[0].is_given_source and self._ends_with(dropouts[0])

    def take(self, log: Log) -> bool:
        """After they have been compared. Returns whether the twins must be made what the C# call has left."""
        comparison, call, site = self._comparison, self._call, self._comparison.site
        differing = [each for each in comparison.drafts if each.code in (Code.RESULT_VALUE, Code.STATE_VALUE)]
        comparison.drafts = [each for each in comparison.drafts if each.code is not Code.RANDOM_STREAM]
        if self._is_one_dropout:
            return False
        twin_globals = call.invocation.twin_globals
        by_release = f"this PyTorch draws others than {twin_globals.platform.libtorch_name}"
        why = "the twins' devices draw others" if twin_globals.draws_elsewhere else by_release
        computes = meaning_of(site).runs_module or not call.is_inline or (call.insides and call.insides.mixes_draws_in)
        if computes and not (self._is_recovered or call.is_in_step):
            # Equal results say nothing of a mask where, for instance, a last layer starts from zeros.
            for twin in self._made:
                doubts.attach(twin, doubts.Doubt(doubts.Kind.DRAW))
        if not differing:
            return False
        is_tested = not computes and _is_due(comparison)
        fits = draws.same_distribution(call, differing, may_be_rare=True) if is_tested else True
        if fits is False:
            return True
        comparison.drafts = [each for each in comparison.drafts if each not in differing]
        if computes or fits is None:
            log.list_unchecked(site, f"it computes with random values that its result does not show, and {why}")
        else:
            log.list_unchecked(site, f"its random values were taken as input, since {why}", essential=False)
        return is_tested

    def _ends_with(self, dropout: Dropout) -> bool:
        return any(each is dropout.result for each in self._made)


def _is_due(comparison: Comparison) -> bool:
    """A test draws many times, so a place is tested ever more seldom."""
    seen, key = notes_of(comparison.twins).last_seen, ("draws", comparison.site)
    count = seen[key] = seen.get(key, 0) + 1
    return bool(count <= _ALWAYS_TESTED or count.bit_count() == 1)


def _recover(dropout: Dropout, shown: torch.Tensor) -> bool:
    """Gives the twin the mask that the program's result shows, unless chance would not drop that many."""
    source, scale = dropout.source, 1 / (1 - dropout.chance)
    if (shown.shape, shown.device, shown.layout) != (source.shape, source.device, source.layout):
        return False
    # Zero, infinity and NaN look the same or nearly so, whether they are kept or not.
    is_shown = (source != 0) & ~source.isnan()
    is_kept = is_shown & (shown != 0) & ~shown.isnan()
    if shared := tuple(range(-dropout.shared_dimensions, 0)):
        is_shown, is_kept = is_shown.any(shared, keepdim=True), is_kept.any(shared, keepdim=True)
    if not _is_plausible(int(is_kept.sum()), int(is_shown.sum()), 1 - dropout.chance):
        return False
    overwrite(dropout.mask, (is_kept.to(source.dtype) * scale).expand_as(source))
    overwrite(dropout.result, source * dropout.mask)
    if dropout.edge is not None and not is_shown.all():
        doubts.attach(
            dropout.result, doubts.Doubt(doubts.Kind.DRAW, dropout.edge, lambda grad: grad * ~is_shown * scale)
        )
    return True


def _is_plausible(kept: int, count: int, chance: float) -> bool:
    """By Chernoff's bound on the binomial distribution."""
    sides = ((kept, chance), (count - kept, 1 - chance))
    surprise = sum(found * math.log(found / (count * expected)) for found, expected in sides if found)
    return surprise <= math.log(2 / _FALSE_ALARM_RATE)
