"""Tells the same distribution drawn from another stream, which is a warning, from a wrong draw, which is an error."""

import numpy
import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping import ResultKind
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.numerics import Array, as_array, ks_distance, ks_limit, sample_of
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.engine.twins.twin_globals import same_positions
from sharpcheck.model.findings import Code

_MOST_DRAWS = 32
_FEWEST_DRAWS = 3
_ELEMENTS_IN_ALL = 2_000_000
_FALSE_ALARM_RATE = 1e-6
# Student's t gives that rate for this many deviations, when they are estimated from _MOST_DRAWS.
_TAIL_DEVIATIONS = 6
_FEWEST_FOR_TAILS = 100
_CHANCE_OF_A_REPEAT = 1e-7


def judge_draws(comparison: Comparison, call: TwinCall, same_stream: bool) -> bool:
    """Turn the call's errors into a warning if they are only other draws. The twins may be changed, if it tries."""
    errors = comparison.errors
    # A transform moves pixels about, which their distribution does not show.
    if not errors or not call.is_inline or not call.draws or call.rule.is_vision:
        return False
    if any(each.code not in (Code.RESULT_VALUE, Code.STATE_VALUE) for each in errors):
        return False
    if _only_pytorch_draws(call):
        return False
    # One tensor, from the same stretch of the same stream, can only differ by what was made of it.
    if (
        same_stream
        and len(errors) == 1
        and call.rule.outcome is not ResultKind.SAMPLE
        and not _is_cast(call, errors[0])
    ):
        return False
    if not same_distribution(call, errors):
        return False
    for each in errors:
        each.code, each.rule, each.cause = Code.RANDOM_STREAM, "the same distribution, from another stream", None
    return True


def _only_pytorch_draws(call: TwinCall) -> bool:
    return not call.generators and same_positions(call.positions_before, call.invocation.twin_globals.positions())


def _is_cast(call: TwinCall, draft: Draft) -> bool:
    """A layer may draw its weights in float32 and then convert them, which makes other numbers of the same bits."""
    makes_layer = isinstance(call.state, Finished) and isinstance(call.state.result, torch.nn.Module)
    return makes_layer and isinstance(draft.twin, torch.Tensor) and draft.twin.dtype is not torch.float32


def same_distribution(call: TwinCall, drafts: list[Draft], *, may_be_rare: bool = False) -> bool | None:
    """Draws again in PyTorch from other seeds, and asks whether the C# values could be one more such draw.

    None if they are not tensors of the call's. With `may_be_rare`, a tensor that no seed changes may still be drawn.
    """
    assert isinstance(call.state, Finished)
    made = tensors_in([call.state.result, call.invocation.inputs])
    places = [next((at for at, tensor in enumerate(made) if tensor is each.twin), None) for each in drafts]
    found = [each.values[0] for each in drafts if each.values and each.values[0] is not None]
    if None in places or len(found) != len(places):
        return None

    count = max(_FEWEST_DRAWS, min(_MOST_DRAWS, _ELEMENTS_IN_ALL // sum(tensor.numel() for tensor in found)))
    redraws = []
    for seed in range(count):
        again = tensors_in([call.redraw(seed), call.invocation.inputs])
        redraws.append([_sample(again[place]) for place in places if place is not None])
    # What a new layer always fills with the same values, it does not draw.
    must_vary = not may_be_rare or isinstance(call.state.result, torch.nn.Module)
    return all(_fits(_sample(tensor), [each[at] for each in redraws], must_vary) for at, tensor in enumerate(found))


def _sample(tensor: torch.Tensor) -> Array:
    # Converting all of a large embedding would take several times its memory.
    is_large = tensor.layout is torch.strided and tensor.numel() > _ELEMENTS_IN_ALL
    thinned = tensor.detach().reshape(-1)[:: tensor.numel() // _ELEMENTS_IN_ALL | 1] if is_large else tensor
    return sample_of(as_array(thinned))


def _fits(found: Array, draws: list[Array], must_vary: bool = True) -> bool:
    """A Kolmogorov-Smirnov test. Elements may be correlated, so the limit also allows for how PyTorch's draws vary."""
    if not numpy.isfinite(found).all() or (must_vary and all(numpy.array_equal(draw, draws[0]) for draw in draws)):
        return False
    pool = numpy.sort(numpy.concatenate(draws))
    limit = ks_limit(len(found), len(pool), _FALSE_ALARM_RATE)
    is_near = ks_distance(found, pool) <= max(limit, 2 * max(ks_distance(draw, pool) for draw in draws))
    return is_near and not (_is_constant(found, pool) or _lacks_tails(found, draws))


def _is_constant(found: Array, pool: Array) -> bool:
    """That test needs dozens of elements to see even this. The chance is that of the pool's commonest value."""
    if len(numpy.unique(found)) > 1:
        return False
    repeats = int(numpy.unique(pool, return_counts=True)[1].max()) - 1
    chance = max(repeats / len(pool), _CHANCE_OF_A_REPEAT)
    return bool(chance ** (len(found) - 1) <= _FALSE_ALARM_RATE)


@numpy.errstate(all="ignore")
def _lacks_tails(found: Array, draws: list[Array]) -> bool:
    """That test hardly sees tails, and needs thousands of elements to tell a uniform draw from a normal one."""
    if len(draws) < _MOST_DRAWS or len(numpy.unique(found)) < _FEWEST_FOR_TAILS:
        return False
    # Geary's ratio. It is bounded above, so no outlier can make it too high.
    ours, *usual = (numpy.abs(each - each.mean()).mean() / each.std() for each in (found, *draws))
    return bool(ours > numpy.mean(usual) + _TAIL_DEVIATIONS * numpy.std(usual, ddof=1))
