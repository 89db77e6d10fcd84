"""Patches Python's and numpy's generators in the original's process, so that they give the port's numbers."""

from __future__ import annotations

import functools
import inspect
import random
from collections.abc import Callable, MutableSequence, Sequence
from numbers import Integral
from typing import Any

import numpy

from sharpcheck.features.ports.randomness.host_draws import DrawRequest, HostDrawSupply
from sharpcheck.features.ports.recording.calls import TorchCall
from sharpcheck.features.ports.records import Array, TorchDraw

type Replacement = Callable[..., Any]
"""Takes the supply, the request, the call's own result and its arguments. It returns None to keep that result."""
type Share = Callable[[Callable[[], Any], Callable[[HostDrawSupply, DrawRequest, Any], Any]], Any]
"""Makes the call, and then, if the program is the caller, has its result replaced."""

_NOT_DRAWS = ("seed", "get_state", "set_state", "getstate", "setstate", "spawn")


def patch(share: Share) -> None:
    for name, method in _watched(random.Random, _OF_PYTHON, share).items():
        setattr(random.Random, name, method)
        setattr(random, name, getattr(random._inst, name))
    # numpy's classes cannot be changed, so the program gets subclasses. Pickles name the parents.
    legacy, modern = (
        type(kind.__name__, (kind,), _watched(kind, _OF_NUMPY, share))
        for kind in (numpy.random.RandomState, numpy.random.Generator)
    )
    shared, default_rng = legacy(), numpy.random.default_rng
    for name in set(numpy.random.__all__) & {*vars(legacy), *_NOT_DRAWS}:
        setattr(numpy.random, name, getattr(shared, name))
    vars(numpy.random.mtrand)["_rand"] = shared
    vars(numpy.random).update(
        RandomState=legacy, Generator=modern, default_rng=lambda seed=None: modern(default_rng(seed).bit_generator)
    )


def for_torch(supply: HostDrawSupply, request: DrawRequest, call: TorchCall, draw: TorchDraw) -> Array | None:
    """The other way round: the original draws with torch, and the port may do so with System.Random."""
    bounds = [
        each for each in (*call.args, call.kwargs.get("low"), call.kwargs.get("high")) if isinstance(each, Integral)
    ]
    if draw.op == "randperm":
        return supply.order(request, numpy.arange(draw.size))
    is_known = draw.op in ("rand", "rand_like", "randn", "randn_like") or (draw.op == "randint" and bounds)
    if not (supply.left_over and is_known) or "complex" in draw.dtype:
        supply.lacks(request, draw.size, draw.family)
        return None
    if draw.op == "randint":
        return _integers(supply, request, numpy.zeros(draw.size, numpy.int64), *bounds)  # type: ignore[no-any-return]
    return supply.normal(request, draw.size, 0, 1) if draw.family == "normal" else supply.uniform(request, draw.size)


def _watched(kind: type, replacements: dict[str, Replacement], share: Share) -> dict[str, Callable[..., Any]]:
    def watch(name: str) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(kind, name)
        replacement: Replacement = replacements.get(name, _unshared)

        @functools.wraps(method)
        def watched(generator: Any, *args: Any, **kwargs: Any) -> Any:
            def replace(supply: HostDrawSupply, request: DrawRequest, own: Any) -> Any:
                is_empty = own.size == 0 if isinstance(own, numpy.ndarray) else isinstance(own, list) and not own
                return None if is_empty else replacement(supply, request, own, *args, **kwargs)

            def shuffle_places() -> list[int]:
                method(generator, places := list(range(len(args[0]))))
                return places

            if name == "shuffle" and len(args) == 1 and not kwargs:
                return _rearrange(
                    args[0], share(shuffle_places, lambda supply, request, _: _places(supply, request, args[0]))
                )
            return share(lambda: method(generator, *args, **kwargs), replace)

        return watched

    names = (name for name in dir(kind) if not name.startswith("_") and name not in _NOT_DRAWS)
    return {name: watch(name) for name in names if inspect.isroutine(getattr(kind, name))}


def _unshared(supply: HostDrawSupply, request: DrawRequest, own: Any, /, *_: Any, **__: Any) -> Any:
    supply.lacks(request, own.size if isinstance(own, numpy.ndarray) else len(own) if isinstance(own, list) else 1)


def _like(own: Any, values: Array | None, scale: Any = 1, offset: Any = 0) -> Any:
    if values is None:
        return None
    values = values.reshape(numpy.shape(own)) * numpy.asarray(scale) + numpy.asarray(offset)
    if not isinstance(own, numpy.ndarray):
        return type(own)(values)
    own[...] = values
    return own


def _standard_uniform(supply: HostDrawSupply, request: DrawRequest, own: Any, /, *_: Any, **__: Any) -> Any:
    return _like(own, supply.uniform(request, numpy.size(own)))


def _uniform(
    supply: HostDrawSupply, request: DrawRequest, own: Any, /, low: Any = 0, high: Any = 1, *_: Any, **named: Any
) -> Any:
    low, high = named.get("a", low), named.get("b", high)
    return _like(own, supply.uniform(request, numpy.size(own)), numpy.subtract(high, low), low)


def _standard_normal(supply: HostDrawSupply, request: DrawRequest, own: Any, /, *_: Any, **__: Any) -> Any:
    return _normal(supply, request, own)


def _normal(
    supply: HostDrawSupply, request: DrawRequest, own: Any, /, loc: Any = 0, scale: Any = 1, *_: Any, **named: Any
) -> Any:
    loc, scale = named.get("mu", loc), named.get("sigma", scale)
    means, deviations = (numpy.broadcast_to(each, numpy.shape(own)).reshape(-1) for each in (loc, scale))
    return _like(own, supply.normal(request, numpy.size(own), means, deviations), scale, loc)


def _integers(
    supply: HostDrawSupply, request: DrawRequest, own: Any, /, low: Any, high: Any = None, *_: Any, **named: Any
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    if numpy.ndim(low) or numpy.ndim(high):
        return _unshared(supply, request, own)
    span = int(high) - int(low) + bool(named.get("endpoint"))
    return _like(own, supply.integers(request, numpy.size(own), span), 1, low)


def _places(supply: HostDrawSupply, request: DrawRequest, items: Any) -> Array | None:
    """Where each item of the shuffled sequence comes from."""
    places = numpy.arange(len(items))
    is_flat = len(items) > 0 and isinstance(items[0], int | numpy.integer)
    if is_flat and all(isinstance(each, int | numpy.integer) for each in items):
        held = numpy.asarray(items)
        if (numpy.sort(held) == places).all():
            order = supply.order(request, held)
            return None if order is None else numpy.argsort(held)[order]
    return supply.order(request, places, are_indices=False) if len(items) > 1 else None


def _rearrange(items: MutableSequence[Any], places: Sequence[int]) -> None:
    if hasattr(items, "shape"):
        items[:] = items[numpy.asarray(places, dtype=int)]  # type: ignore[call-overload]
    else:
        for at, item in enumerate([items[each] for each in places]):
            items[at] = item


def _population(given: Any) -> Array:
    return numpy.arange(given) if numpy.ndim(given) == 0 else numpy.asarray(given)


def _permutation(supply: HostDrawSupply, request: DrawRequest, own: Any, /, x: Any, axis: int = 0) -> Any:
    places = _unshared(supply, request, own) if axis else _places(supply, request, _population(x))
    return None if places is None else _population(x)[places]


def _choice(
    supply: HostDrawSupply,
    request: DrawRequest,
    own: Any,
    /,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    **_: Any,
) -> Any:
    items, count = _population(a), int(numpy.prod(1 if size is None else size))
    if p is not None or axis:
        return _unshared(supply, request, own)
    places = supply.integers(request, count, len(items)) if replace else supply.order(request, numpy.arange(len(items)))
    return None if places is None else items[places[:count].reshape(() if size is None else size)]


def _picks(supply: HostDrawSupply, request: DrawRequest, items: Sequence[Any], count: int) -> list[Any] | None:
    places = supply.integers(request, count, len(items))
    return None if places is None else [items[each] for each in places.tolist()]


def _pick(supply: HostDrawSupply, request: DrawRequest, _: Any, /, seq: Sequence[Any]) -> Any:
    picked = _picks(supply, request, seq, 1)
    return picked and picked[0]


def _randrange(
    supply: HostDrawSupply, request: DrawRequest, own: Any, /, start: int, stop: Any = None, step: int = 1
) -> Any:
    numbers = range(start) if stop is None else range(start, stop, step)
    # Such a range is for a seed or a name, and has no len().
    if abs(numbers.stop - numbers.start) > 2**53:
        return _unshared(supply, request, own)
    return _pick(supply, request, own, numbers)


def _randint(supply: HostDrawSupply, request: DrawRequest, own: Any, /, a: int, b: int) -> Any:
    return _randrange(supply, request, own, a, b + 1)


def _choices(
    supply: HostDrawSupply, request: DrawRequest, own: Any, /, population: Any, *weights: Any, **named: Any
) -> Any:
    if weights or named.keys() - {"k"}:
        return _unshared(supply, request, own)
    return _picks(supply, request, population, len(own))


def _sample(supply: HostDrawSupply, request: DrawRequest, own: Any, /, population: Any, k: int, **counts: Any) -> Any:
    places = _unshared(supply, request, own) if counts else supply.order(request, numpy.arange(len(population)))
    return None if places is None else [population[each] for each in places[:k].tolist()]


_OF_PYTHON: dict[str, Replacement] = {
    "random": _standard_uniform,
    "uniform": _uniform,
    "gauss": _normal,
    "normalvariate": _normal,
    "randrange": _randrange,
    "randint": _randint,
    "choice": _pick,
    "choices": _choices,
    "sample": _sample,
}
_OF_NUMPY: dict[str, Replacement] = {
    **dict.fromkeys(("rand", "random", "random_sample"), _standard_uniform),
    **dict.fromkeys(("randn", "standard_normal"), _standard_normal),
    **dict.fromkeys(("randint", "integers"), _integers),
    "uniform": _uniform,
    "normal": _normal,
    "permutation": _permutation,
    "choice": _choice,
}
