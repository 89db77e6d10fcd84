"""Records random draws, so that the original can be given the port's numbers.

The original's own call is made again, from the state that the port's generator had. A wrong rate or scale still shows.
"""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from sharpcheck.features.ports.recording.calls import TorchCall, tensors_in
from sharpcheck.features.ports.recording.tape import ancestors, array_of
from sharpcheck.features.ports.records import Array, Location, Node, NodeKind, TorchDraw

MASKS = "dropout"
_FAMILIES = {
    op: family
    for family, ops in {
        "normal": "randn randn_like normal",
        "uniform": "rand rand_like uniform kaiming_uniform",
        "integers": "randint randint_like random",
        MASKS: "dropout dropout1d dropout2d dropout3d alpha_dropout feature_dropout feature_alpha_dropout "
        "scaled_dot_product_attention lstm gru rnn_tanh rnn_relu",
        "": "randperm bernoulli multinomial poisson binomial exponential cauchy geometric log_normal standard_gamma "
        "sample_dirichlet gumbel_softmax rrelu",
    }.items()
    for op in ops.split()
}
OF_WEIGHTS = ("normal", "uniform", "bernoulli", "exponential", "cauchy", "log_normal")
"""The families that starting weights are drawn from."""
_DIFFERENTIABLE = (MASKS, "gumbel_softmax", "rrelu")


def is_mask(draw: TorchDraw) -> bool:
    return draw.family == MASKS


def family_of(call: TorchCall) -> str | None:
    """Calls of one family take the same numbers from a generator. None if the call never draws."""
    op = call.op.rstrip("_")
    return (_FAMILIES[op] or op) if op in _FAMILIES else None


def run_and_note(
    call: TorchCall, family: str, place: Location | None, in_training: bool
) -> tuple[Any, TorchDraw | None]:
    """A call of the family may draw nothing, as dropout does in eval mode."""
    given = next(tensors_in((call.args, call.kwargs)), None)
    device = call.kwargs.get("device")
    if device is None:
        device = torch.get_default_device() if given is None else given.device
    generator = call.kwargs.get("generator") or _generator_on(torch.device(device))
    if generator is None:
        return call.run(), None
    summary = None
    if given is not None and family in _DIFFERENTIABLE and given.is_floating_point() and not given.is_nested:
        summary = float(given.detach().abs().sum(dtype=torch.float64))
    state = generator.get_state()
    result = call.run()
    first = next(tensors_in(result), None)
    if first is None or torch.equal(state, generator.get_state()):
        return result, None
    order = first.tolist() if family == "randperm" else None
    op, saved = call.op.rstrip("_"), state.numpy().tobytes()
    size, where, dtype = first.numel(), str(first.device), str(first.dtype).removeprefix("torch.")
    return result, TorchDraw(family, op, size, where, saved, in_training, summary, place, order, dtype)


def rerun(call: TorchCall, result: Any, source: TorchDraw) -> Any:
    """The result that the call has with the source's numbers. They are drawn on the source's device."""
    device, home = torch.device(source.device), next(tensors_in(result)).device
    is_differentiable = source.family in _DIFFERENTIABLE
    moved = call.with_each(
        torch.Tensor, lambda each: each.to(device) if is_differentiable else each.detach().to(device, copy=True)
    )
    moved.kwargs.pop("generator", None)
    moved.kwargs.pop("pin_memory", None)
    if "device" in moved.kwargs or not moved.tensors:
        moved.kwargs["device"] = device
    with _drawing_as(source):
        again = moved.run()
    if is_differentiable:
        return tree_map_only(torch.Tensor, lambda each: each.to(home), again)
    result.data.copy_(again.view(result.shape))
    return result


def make_with(call: TorchCall, own: TorchDraw, source: TorchDraw) -> Any:
    """Makes a call that once drew `own`, and leaves the generators as they were."""
    call.kwargs.pop("generator", None)
    with _drawing_as(source if source.device == own.device else own):
        result = call.run()
    return result if source.device == own.device else rerun(call, result, source)


def seeded(draw: TorchDraw, *seed: int) -> TorchDraw:
    with _drawing_as(draw) as generator:
        state = generator.manual_seed(hash(seed) % 2**31).get_state()
    return replace(draw, state=state.numpy().tobytes())


def standard(draw: TorchDraw, span: int = 0) -> Array:
    """The draw's numbers before they were scaled: uniform in [0, 1), standard normal, or integers below `span`."""
    with _drawing_as(draw):
        made = torch.empty(draw.size, dtype=getattr(torch, draw.dtype), device=draw.device)
        made = made.random_(span) if span else made.normal_() if draw.family == "normal" else made.uniform_()
    return array_of(made.long() if span else made.double())


def are_alike(one: Sequence[TorchDraw], other: Sequence[TorchDraw]) -> bool:
    return [(each.family, each.size, each.dtype) for each in one] == [(it.family, it.size, it.dtype) for it in other]


@contextmanager
def _drawing_as(source: TorchDraw) -> Iterator[torch.Generator]:
    generator = _generator_on(torch.device(source.device))
    assert generator is not None
    own = generator.get_state()
    generator.set_state(torch.frombuffer(bytearray(source.state), dtype=torch.uint8))
    try:
        yield generator
    finally:
        generator.set_state(own)


def _generator_on(device: torch.device) -> torch.Generator | None:
    if device.type == "cpu":
        return torch.default_generator
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index] if index < torch.cuda.device_count() else None


def note_purposes(draws: Sequence[TorchDraw], nodes: Sequence[Node], trained: set[int]) -> None:
    """A draw that the program reads as plain numbers, such as offsets into a text, is for the next pass."""
    if not draws:
        return
    in_a_pass = ancestors(nodes, (node.index for node in nodes if node.kind is NodeKind.ACTIVATION))
    uses = [node.index for node in nodes if node.is_use]
    for draw in draws:
        if draw.node is not None:
            later = uses[bisect.bisect(uses, draw.node) :][:1]
            draw.is_traced = draw.node in in_a_pass
            draw.feeds_loss = draw.node in trained if draw.is_traced else any(each in trained for each in later)
