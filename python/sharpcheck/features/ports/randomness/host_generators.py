"""Patches Python's and numpy's generators in the original's process, so that they give the port's numbers."""

import functools
import inspect
import random
from collections.abc import Callable, MutableSequence, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy

from sharpcheck.features.ports.randomness.host_draws import DrawRequest, HostDrawSupply
from sharpcheck.features.ports.recording.calls import TorchCall
from sharpcheck.features.ports.records import Array, TorchDraw

Replacement: TypeAlias = Callable[..., Any]
"""A method of `_Draw`, which takes the call's arguments. It returns None to keep the call's own result."""
Share: TypeAlias = Callable[[Callable[[], Any], Callable[[HostDrawSupply, DrawRequest, Any], Any]], Any]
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
        return _Draw(supply, request, numpy.zeros(draw.size, numpy.int64)).integers(*bounds)  # type: ignore[no-any-return]
    return supply.normal(request, draw.size, 0, 1) if draw.family == "normal" else supply.uniform(request, draw.size)


def _watched(kind: type, replacements: dict[str, Replacement], share: Share) -> dict[str, Callable[..., Any]]:
    def watch(name: str) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(kind, name)
        replacement: Replacement = replacements.get(name, _Draw.unshared)

        @functools.wraps(method)
        def watched(generator: Any, *args: Any, **kwargs: Any) -> Any:
            def replace(supply: HostDrawSupply, request: DrawRequest, own: Any) -> Any:
                is_empty = own.size == 0 if isinstance(own, numpy.ndarray) else isinstance(own, list) and not own
                return None if is_empty else replacement(_Draw(supply, request, own), *args, **kwargs)

            def shuffle_places() -> list[int]:
                method(generator, places := list(range(len(args[0]))))
                return places

            if name == "shuffle" and len(args) == 1 and not kwargs:
                return _rearrange(args[0], share(shuffle_places, lambda *given: _Draw(*given).places(args[0])))
            return share(lambda: method(generator, *args, **kwargs), replace)

        return watched

    names = (name for name in dir(kind) if not name.startswith("_") and name not in _NOT_DRAWS)
    return {name: watch(name) for name in names if inspect.isroutine(getattr(kind, name))}


@dataclass
class _Draw:
    """One call of the original's, with its own result. Each method makes a result like that of the port's numbers."""

    supply: HostDrawSupply
    request: DrawRequest
    own: Any

    def unshared(self, /, *_: Any, **__: Any) -> Any:
        own = self.own
        count = own.size if isinstance(own, numpy.ndarray) else len(own) if isinstance(own, list) else 1
        self.supply.lacks(self.request, count)

    def standard_uniform(self, /, *_: Any, **__: Any) -> Any:
        return self._like(self.supply.uniform(self.request, numpy.size(self.own)))

    def uniform(self, /, low: Any = 0, high: Any = 1, *_: Any, **named: Any) -> Any:
        low, high = named.get("a", low), named.get("b", high)
        return self._like(self.supply.uniform(self.request, numpy.size(self.own)), numpy.subtract(high, low), low)

    def standard_normal(self, /, *_: Any, **__: Any) -> Any:
        return self.normal()

    def normal(self, /, loc: Any = 0, scale: Any = 1, *_: Any, **named: Any) -> Any:
        loc, scale = named.get("mu", loc), named.get("sigma", scale)
        means, deviations = (numpy.broadcast_to(each, numpy.shape(self.own)).reshape(-1) for each in (loc, scale))
        return self._like(self.supply.normal(self.request, numpy.size(self.own), means, deviations), scale, loc)

    def integers(self, /, low: Any, high: Any = None, *_: Any, **named: Any) -> Any:
        low, high = (0, low) if high is None else (low, high)
        if numpy.ndim(low) or numpy.ndim(high):
            return self.unshared()
        span = int(high) - int(low) + bool(named.get("endpoint"))
        return self._like(self.supply.integers(self.request, numpy.size(self.own), span), 1, low)

    def places(self, items: Any) -> Array | None:
        """Where each item of the shuffled sequence comes from."""
        places = numpy.arange(len(items))
        if len(items) > 0 and all(isinstance(each, int | numpy.integer) for each in items):
            held = numpy.asarray(items)
            if (numpy.sort(held) == places).all():
                order = self.supply.order(self.request, held)
                return None if order is None else numpy.argsort(held)[order]
        return self.supply.order(self.request, places, are_indices=False) if len(items) > 1 else None

    def permutation(self, /, x: Any, axis: int = 0) -> Any:
        places = self.unshared() if axis else self.places(_population(x))
        return None if places is None else _population(x)[places]

    def choice(self, /, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, **_: Any) -> Any:
        items, count = _population(a), int(numpy.prod(1 if size is None else size))
        if p is not None or axis:
            return self.unshared()
        places = self.supply.integers(self.request, count, len(items)) if replace else self._order(len(items))
        return None if places is None else items[places[:count].reshape(() if size is None else size)]

    def pick(self, /, seq: Sequence[Any]) -> Any:
        picked = _taken(seq, self.supply.integers(self.request, 1, len(seq)))
        return picked and picked[0]

    def randrange(self, /, start: int, stop: Any = None, step: int = 1) -> Any:
        numbers = range(start) if stop is None else range(start, stop, step)
        # Such a range is for a seed or a name, and has no len().
        return self.unshared() if abs(numbers.stop - numbers.start) > 2**53 else self.pick(numbers)

    def randint(self, /, a: int, b: int) -> Any:
        return self.randrange(a, b + 1)

    def choices(self, /, population: Any, *weights: Any, **named: Any) -> Any:
        if weights or named.keys() - {"k"}:
            return self.unshared()
        return _taken(population, self.supply.integers(self.request, len(self.own), len(population)))

    def sample(self, /, population: Any, k: int, **counts: Any) -> Any:
        return self.unshared() if counts else _taken(population, self._order(len(population)), k)

    def _order(self, size: int) -> Array | None:
        return self.supply.order(self.request, numpy.arange(size))

    def _like(self, values: Array | None, scale: Any = 1, offset: Any = 0) -> Any:
        if values is None:
            return None
        values = values.reshape(numpy.shape(self.own)) * numpy.asarray(scale) + numpy.asarray(offset)
        if not isinstance(self.own, numpy.ndarray):
            return type(self.own)(values)
        self.own[...] = values
        return self.own


def _rearrange(items: MutableSequence[Any], places: Sequence[int]) -> None:
    if hasattr(items, "shape"):
        items[:] = items[numpy.asarray(places, dtype=int)]  # type: ignore[call-overload]
    else:
        for at, item in enumerate([items[each] for each in places]):
            items[at] = item


def _population(given: Any) -> Array:
    return numpy.arange(given) if numpy.ndim(given) == 0 else numpy.asarray(given)


def _taken(items: Sequence[Any], places: Array | None, most: int | None = None) -> list[Any] | None:
    return None if places is None else [items[each] for each in places[:most].tolist()]


_OF_PYTHON: dict[str, Replacement] = {
    **{name: getattr(_Draw, name) for name in ("uniform", "randrange", "randint", "choices", "sample")},
    **dict.fromkeys(("gauss", "normalvariate"), _Draw.normal),
    "random": _Draw.standard_uniform,
    "choice": _Draw.pick,
}
_OF_NUMPY: dict[str, Replacement] = {
    **{name: getattr(_Draw, name) for name in ("uniform", "normal", "permutation", "choice")},
    **dict.fromkeys(("rand", "random", "random_sample"), _Draw.standard_uniform),
    **dict.fromkeys(("randn", "standard_normal"), _Draw.standard_normal),
    **dict.fromkeys(("randint", "integers"), _Draw.integers),
}
