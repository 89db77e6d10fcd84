"""Carries what is known of the gradients in a tensor along with the collective that sends it."""

import math
from dataclasses import fields

from sharpcheck.features.ranks.parameters import RankParameter
from sharpcheck.features.ranks.reports import RankReport, SentGrad
from sharpcheck.features.ranks.roster import Roster
from sharpcheck.features.replicas.flows import Flow
from sharpcheck.features.replicas.rounds import GradLineage
from sharpcheck.model import events

_AS_THEY_ARE = [each.name for each in fields(GradLineage) if each.name not in ("round", "members", "reduced_at")]


def sent(flow: Flow) -> list[SentGrad]:
    return [
        SentGrad(
            parameter.key,
            frozenset(each.index for each in lineage.members),
            lineage.is_reduced,
            {name: getattr(lineage, name) for name in _AS_THEY_ARE},
        )
        for parameter, lineage in flow.items()
        if isinstance(parameter, RankParameter) and lineage.round is parameter.round
    ]


def received(everyone: list[RankReport], roster: Roster, size: int, site: events.Site) -> list[Flow]:
    """What was in each rank's tensor, which has `size` elements. Notes the parameters whose gradients are shared."""
    grown = {key for report in everyone for key, each in report.parameters.items() if each.added}
    flows: list[Flow] = []
    for report in everyone:
        flows.append({})
        has_room = size >= sum(math.prod(each.key[1]) for each in report.sent)
        for grad in report.sent:
            parameter = roster.by_key.get(grad.key)
            if parameter is None or (current := parameter.round) is None:
                continue
            members = frozenset(roster.ranks[each] for each in grad.ranks)
            reduced_at = current.grads.revision if grad.is_reduced and grad.key not in grown else None
            flows[-1][parameter] = GradLineage(current, members, reduced_at=reduced_at, **grad.rest)
            # Norms of gradients are sent for clipping and for logs, whatever the ranks train.
            if has_room or (size > 1 and not grad.rest["processed"]):
                parameter.reduced_at = parameter.reduced_at or site
        if not has_room:
            roster.note_pooled(flows[-1])
    return flows
