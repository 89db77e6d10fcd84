"""Which parameters are meant to be equal on all ranks. Ranks may also train different models, or parts of one."""

import enum
from collections.abc import Iterable

from sharpcheck.features.ranks.parameters import RankParameter


class Intent(enum.Enum):
    REPLICA = enum.auto()
    SILENT_REPLICA = enum.auto()
    """Its ranks have not combined anything yet. They may still average their weights."""
    AVERAGED = enum.auto()
    """The ranks step alone, and average their weights now and then."""
    DOUBTFUL = enum.auto()
    """Each rank trains its own, in a model of which they share the rest."""
    OWN = enum.auto()


def intents_of(parameters: Iterable[RankParameter]) -> dict[RankParameter, Intent]:
    models: dict[int, list[RankParameter]] = {}
    for each in parameters:
        models.setdefault(each.model, []).append(each)
    is_declared = any(each.declared_at for model in models.values() for each in model)
    found = {}
    for model in models.values():
        shares_grads = any(each.reduced_at or each.is_wrapped for each in model)
        is_averaged = any(each.averaged_at for each in model)
        is_broadcast = any(each.broadcast_at for each in model)
        for each in model:
            is_meant = each.declared_at or (each.broadcast_at and not is_declared)
            is_like_the_rest = not is_declared and not is_broadcast and each.starts_equal and each.model
            if each.reduced_at or each.is_wrapped:
                found[each] = Intent.REPLICA
            elif each.averaged_at:
                found[each] = Intent.AVERAGED
            elif (shares_grads or is_averaged) and (is_meant or is_like_the_rest):
                found[each] = Intent.REPLICA if shares_grads else Intent.SILENT_REPLICA
            elif each.declared_at or (is_meant and each.starts_equal and not each.has_own_options):
                found[each] = Intent.SILENT_REPLICA
            else:
                found[each] = Intent.DOUBTFUL if (shares_grads or is_averaged) and not is_declared else Intent.OWN
    return found
