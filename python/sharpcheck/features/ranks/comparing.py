"""Compares what the ranks have reported of one parameter's weights."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from sharpcheck.features.ranks import differences
from sharpcheck.features.ranks.parameters import RankParameter
from sharpcheck.features.ranks.reports import Averaging, ParameterReport, Weights
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.drafts import draft_of
from sharpcheck.model.findings import Code

_BROADCAST_FIRST = "Before training, call Distributed.Broadcast() on each parameter, or use Distributed.DataParallel()."


def compare(parameter: RankParameter, reports: Mapping[int, ParameterReport], may_round: bool) -> None:
    """Leaves what it finds with the parameter."""
    firsts = {rank: each.first for rank, each in reports.items() if each.first}
    if parameter.starts_equal is None and len(firsts) > 1:
        _compare_starts(parameter, firsts)
    latest = {rank: each.latest for rank, each in reports.items() if each.latest}
    if len(latest) > 1 and _are_equal(parameter, latest, may_round) and parameter.rank.index in latest:
        del parameter.writes[: len(latest[parameter.rank.index].writes)]
    averagings = {rank: each.averaging for rank, each in reports.items() if each.averaging}
    if len(averagings) == len(parameter.names) and not parameter.mistakes:
        _check_averaging(parameter, list(averagings.values()))
    ends = {rank: each.ends for rank, each in reports.items() if each.ends}
    # After training, one rank may well load another model, or go on training alone.
    if len(ends) > 1 and len(latest) in (0, len(ends)):
        updated, last = ({rank: each[at] for rank, each in ends.items()} for at in (0, 1))
        if _difference(parameter, last, may_round):
            _are_equal(parameter, updated, may_round)


def _difference(
    parameter: RankParameter, weights: Mapping[int, Weights], may_round: bool
) -> differences.Difference | None:
    first, *others = (each.values for each in weights.values())
    if all(torch.equal(first, each) for each in others):
        return None
    dtype = parameter.twin.dtype.to_real()
    return differences.difference_among(parameter.name, {r: w.values.to(dtype) for r, w in weights.items()}, may_round)


def _compare_starts(parameter: RankParameter, starts: Mapping[int, Weights]) -> None:
    difference = _difference(parameter, starts, may_round=False)
    parameter.starts_equal = difference is None
    if difference is not None:
        rank, draft = difference
        writes = starts[rank].writes or starts[min(starts)].writes
        message = f"the ranks do not start equal: {parameter.name} on rank {rank} differs from rank {min(starts)}'s"
        site = writes[-1][0] if writes else parameter.made_at
        code = Code.REPLICAS_START_UNEQUAL
        parameter.mistakes = [replace(draft, code=code, at=site, message=message, notes=(_BROADCAST_FIRST,), step=1)]


def _are_equal(parameter: RankParameter, weights: Mapping[int, Weights], may_round: bool) -> bool:
    first = weights[min(weights)]
    settings = {rank: each.setting for rank, each in weights.items()}
    is_unlike = bool(differences.unlike_options(settings))
    parameter.has_own_options |= is_unlike
    difference = _difference(parameter, weights, may_round and not is_unlike)
    if difference is not None and not parameter.parting:
        writes = {rank: each.writes for rank, each in weights.items()}
        parameter.parting = differences.for_weights([difference], writes, settings, first.site, max(1, first.step - 1))
    return difference is None


def _check_averaging(parameter: RankParameter, averagings: list[Averaging]) -> None:
    """Ranks that step alone must now and then all get a mean of their weights."""
    own, count = averagings[parameter.rank.index], len(averagings)
    before = [each.before for each in averagings]
    mean, allowed = torch.stack(before).mean(0), count * closeness.weight_rounding(own.after, parameter.twin.dtype)
    if all(closeness.within(each.after, mean, allowed) for each in averagings):
        return
    is_equal = all(closeness.within(each.after, own.after, allowed) for each in averagings)
    shares = closeness.mix_of(own.after, before, closeness.LEAST_ROUNDING)
    if is_equal and shares and min(shares) > 1e-3 and closeness.about(sum(shares), 1):
        return
    # Too few elements cannot show the shares.
    least, most = torch.stack(before).aminmax(dim=0)
    if is_equal and mean.numel() <= count and closeness.within(own.after, own.after.clamp(least, most), allowed):
        return
    alone = next((rank for rank, each in enumerate(before) if closeness.within(own.after, each, allowed)), None)
    times = closeness.factor_between(own.after, mean, closeness.LEAST_ROUNDING)
    if is_equal and alone is None and (times is None or mean.numel() == 1):
        reason = "the ranks step alone, and what they are then given is not a mean of their weights"
        parameter.unchecked = parameter.unchecked or [(own.cause, reason)]
        return
    has = f"{times:.4g} times the mean" if times else "weights that are not the mean"
    has = has if alone is None else f"rank {alone}'s weights, and not the mean"
    message = f"the ranks step alone, and after {own.site.title} {{parameter}} has {has} over the ranks"
    draft = draft_of(Code.PARALLEL_UPDATE, parameter.name, parameter.rank, own.after, mean)
    parameter.mistakes = [replace(draft, at=own.site, message=message, cause=own.cause, step=own.step)]
