"""Probability distributions, with their transforms and constraints."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.distributions import Distribution, constraints, relaxed_bernoulli, relaxed_categorical, transforms

from sharpcheck.engine.mapping.convention import (
    Convention,
    attribute_name,
    lookup,
    made_by,
    member,
    namesake_in,
    nothing,
    resolved_by,
)
from sharpcheck.engine.mapping.table import Effect, ResultKind, Table
from sharpcheck.engine.twins.errors import NoCounterpart
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.events import Site

rows = Table()

_REALS = {"Single": torch.float32, "Double": torch.float64}
_ABSTRACT = ("rsample", "cdf", "icdf", "entropy", "enumerate_support", "mean", "mode", "variance")
_SPELLINGS = {
    "IndepdenentTransform": "IndependentTransform",
    "_PositiveSemiDefinite": "_PositiveSemidefinite",
}

# PyTorch's distributions take no generator, so the one that C# gave is kept beside the twin.
_generators: WeakKeyDictionary[Distribution, torch.Generator] = WeakKeyDictionary()


def class_named(name: str) -> Any:
    """A distribution, a transform or a constraint."""
    name = _SPELLINGS.get(name, name)
    if name.startswith("_") and isinstance(vars(constraints).get(name), type):
        return vars(constraints)[name]
    return lookup(name, torch.distributions, transforms, relaxed_bernoulli, relaxed_categorical)


def class_of(site: Site, _: type = object) -> Any:
    return class_named(made_by(site))


def make(call: Invocation, kind: type) -> Any:
    generator = call.take("generator")
    call.rename(p="probs", l="logits", transform="transforms", reinterpreted_batch_dims="reinterpreted_batch_ndims")
    for argument in call.arguments:
        # A C# number carries its type, as it does in `tensor(1.5)`.
        if argument.type in _REALS and argument.value is not None:
            call.convert(argument.name, partial(torch.tensor, dtype=_REALS[argument.type]))
    made = call.call(kind)
    if generator is not None:
        _generators[made] = generator
    return made


rows.add("torch.distributions", "*", Convention(class_of, make))


def _implemented(site: Site, kind: type) -> str:
    name = attribute_name(site, kind)
    if name in _ABSTRACT and getattr(kind, name) is getattr(Distribution, name):
        raise NoCounterpart(f"PyTorch's {kind.__name__} does not implement {name}")
    return name


rows.add("Distribution", "*", Convention(_implemented, member.apply))
rows.add("Distribution", "Dispose", nothing, effect=Effect.HOUSEKEEPING)


@rows.row("Distribution", "expand")
def _expand(call: Invocation) -> Any:
    expanded = call.receiver.expand(torch.Size(call.values[0]), call.get("instance"))
    if call.receiver in _generators:
        _generators[expanded] = _generators[call.receiver]
    return expanded


@rows.row("Distribution", "sample rsample", outcome=ResultKind.SAMPLE)
@resolved_by(_implemented)
def _sample(call: Invocation, name: str) -> Any:
    draw, shape = getattr(call.receiver, name), torch.Size(call.values[0] or ())
    if (generator := _generators.get(call.receiver)) is None:
        return draw(shape)
    if generator not in call.inputs:
        call.inputs.append(generator)
    with _drawing_from(generator):
        return draw(shape)


@contextmanager
def _drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Lend a generator's state to its device's default one."""
    device = generator.device
    default = torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    before = default.get_state()
    default.set_state(generator.get_state())
    try:
        yield
    finally:
        after = default.get_state()
        default.set_state(before)
        generator.set_state(after)


_PARTS = "torch.distributions.transforms.* torch.distributions.constraints.*"


@rows.row(_PARTS, ".ctor")
@resolved_by(class_of)
def _part(call: Invocation, kind: type) -> Any:
    call.rename(reinterpreted_batch_dims="reinterpreted_batch_ndims")
    return call.call(kind)


rows.add(_PARTS, "*", member)
rows.add("torch.distributions.transforms.*", "forward", lambda call: call.receiver(call.values[0]))
rows.add(
    "torch.distributions.transforms.*",
    "forward_shape inverse_shape",
    lambda call: getattr(call.receiver, call.site.name)(torch.Size(call.values[0])),
)
rows.add("torch.distributions.constraints", "*", namesake_in(constraints))
