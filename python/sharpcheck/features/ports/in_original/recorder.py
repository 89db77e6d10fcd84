"""The original's recorder. It gives the original the port's weights, draws and batches as it comes to them."""

import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TextIO

import numpy
import torch
from torch import nn

from sharpcheck.features.ports import closeness, transfer
from sharpcheck.features.ports.in_original.user_code import UserCode
from sharpcheck.features.ports.messages import (
    NODES,
    DifferentStart,
    OrderWanted,
    StartCause,
    StartWanted,
    StepReply,
    StepRequest,
)
from sharpcheck.features.ports.randomness import host_generators, torch_draws
from sharpcheck.features.ports.randomness.host_draws import DrawRequest, HostDrawSupply
from sharpcheck.features.ports.randomness.samples import SampleSupply
from sharpcheck.features.ports.recording import draws
from sharpcheck.features.ports.recording.calls import TorchCall
from sharpcheck.features.ports.recording.lineage import sampled_digest
from sharpcheck.features.ports.recording.recorder import CallRecorder
from sharpcheck.features.ports.recording.tape import array_of, has_values, overwrite
from sharpcheck.features.ports.records import (
    MOST_PRINTED,
    Array,
    LargeStart,
    Link,
    Location,
    Node,
    NodeKind,
    RecordedStep,
    StartValue,
    TorchDraw,
    Values,
    Weight,
)
from sharpcheck.features.ports.request import MapEntry
from sharpcheck.features.ports.weights import large
from sharpcheck.features.ports.weights.pairing import Pairing
from sharpcheck.features.ports.weights.starts import StartComparer
from sharpcheck.model.report import Problem

_MOST_SHOWN, _MOST_HELD_BYTES = 1 << 18, 256 << 20
_READOUTS = {"item", "tolist", "numpy", "__array__", "__repr__", "__format__", "__float__", "__int__", "__index__"}


class OriginalRecorder(CallRecorder):
    def __init__(
        self, connection: Connection, map_entries: Sequence[MapEntry], user_code: UserCode, printed: TextIO
    ) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self._connection, self._user_code = connection, user_code
        self._pairing = Pairing(map_entries)
        self._supply = torch_draws.TorchDrawSupply()
        self.host_supply = HostDrawSupply(self._supply, self._ask_order)
        self._samples = SampleSupply()
        self._starts = StartComparer()
        self._port_starts: dict[int, StartValue | LargeStart] = {}
        self._grad_scale = closeness.StepTolerance()
        self._port_weights: dict[int, Weight] = {}
        self._stock: object = None
        self._handed: dict[int, bytes] = {}
        """The digests of the weights that have been started."""
        self._reply = StepReply()
        self._has_ended = False
        self._printed = printed
        self._failure: Problem | None = None
        self._received: StepRequest | None = None

    def await_port(self) -> StepRequest:
        """The original builds its model beside the port's first step, until it needs a weight, a draw or a file."""
        if self._received is None:
            with self.lock:
                self._received = self._received or self._await_request([], {})
        return self._received

    @property
    def _request(self) -> StepRequest:
        return self.await_port()

    @property
    def _port(self) -> RecordedStep:
        return self._request.step

    def locate(self) -> tuple[Location | None, nn.Module | None]:
        return self._user_code.locate()

    def fail(self, error: Exception) -> NoReturn:
        with suppress(OSError):
            self._connection.send(StepReply(fault="".join(traceback.format_exception(error))))
        os._exit(0)

    def end(self, failure: Problem | None) -> NoReturn:
        with self.lock, self.guarded():
            if not self._in_step:
                self.close_step()
            self._has_ended, self._failure = True, failure
            self.finish()
        os._exit(0)

    def record(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().record(function, args, kwargs)
        if getattr(function, "__name__", "") in _READOUTS and args and isinstance(args[0], torch.Tensor):
            with self.guarded():
                self.read_out(args[0], self.locate()[0])
        if not self.steps and (function is torch.Tensor.requires_grad_ or kwargs.get("requires_grad")):
            with self.guarded():
                self._give_back_draws(result)
        return result

    def add_parameter(self, tensor: torch.Tensor, place: Location | None) -> None:
        if has_values(tensor):
            self.inventory.add(tensor, place)
            self._give_back_draws(tensor)

    def _give_back_draws(self, tensor: torch.Tensor) -> None:
        lineage = self.lineages.of(tensor)
        if lineage and [each.size for each in lineage.draws] == [tensor.numel()]:
            self._supply.give_back(lineage.draws)

    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        if self._request.follow and (link := self._link_of(weight.key)):
            self._start(link)

    def drew(self, call: TorchCall, result: Any, draw: TorchDraw) -> Any:
        self.await_port()
        source = draw.source = self._supply.take(draw, self._follows_a_log)
        self.keep_draw(draw)
        is_sampler = draw.family == "multinomial"
        if is_sampler and (choices := self._samples.choices(call.tensors[0], result.size(-1))) is not None:
            if not numpy.array_equal(choices.reshape(result.shape), array_of(result)):
                place = next(each.place for each in self._port.draws if each.samples)
                self._reply.redrawn = self._reply.redrawn or (source.place if source else place, draw.place)
                overwrite(result, choices.reshape(result.shape))
            return result
        if source is None:
            return result if draws.is_mask(draw) else self._draw_from_host(call, result, draw)
        if (source.state, source.device[:3]) == (draw.state, draw.device[:3]):
            return result
        self._reply.redrawn = self._reply.redrawn or (source.place, draw.place)
        return draws.rerun(call, result, source)

    def picked(self, scores: torch.Tensor, places: torch.Tensor) -> None:
        if self._request.follow and not self._port.updates:
            overwrite(places, self._samples.untied(scores, places, self.step.rounding).reshape(places.shape))

    def _follows_a_log(self) -> bool:
        """Whether there has been a pass, and no backward can come of it. Else a draw may be early for the next step."""
        origins = self.tape.origins.items()
        made = (each for each, it in origins if it.tape == self.tape.number and it.kind is NodeKind.ACTIVATION)
        return bool(self.step.uses) and not self.step.backwards and not any(each.requires_grad for each in made)

    def _ask_order(self, size: int) -> list[int]:
        self._send(OrderWanted(size))
        order: list[int] = self._receive()
        return order

    def _draw_from_host(self, call: TorchCall, result: Any, draw: TorchDraw) -> Any:
        request = DrawRequest(draw.place, draw.place, draw.in_training)
        values = host_generators.for_torch(self.host_supply, request, call, draw)
        if values is None and not self._port.updates and draw.op.removesuffix("_like") in ("rand", "randn"):
            # The draw stays in doubt, so a difference after it leaves the port unchecked.
            values = None if result.is_complex() else self._supply.in_pieces(draw)
        if values is not None:
            overwrite(result, values.reshape(result.shape))
        return result

    def batch(self, own: list[int], size: int, order: list[int], is_first: bool) -> list[int]:
        """The rows for a shuffling loader's next batch. `order` is what is left of the port's for this epoch."""
        self.close_step()
        batches, place = self._port.batches, self.locate()[0]
        if found := next((each for each in batches if len(each[0]) == len(own) and max(each[0]) < size), None):
            batches.remove(found)
            if found[0] != own:
                self._reply.redrawn = self._reply.redrawn or (found[1], place)
            return found[0]
        if is_first and (draw := self._supply.take_sized("randperm", size, in_training=True)):
            order += draw.order or []
            self._reply.redrawn = self._reply.redrawn or (draw.place, place)
        elif is_first:
            drawn = self.host_supply.order(DrawRequest(place, place, self.is_training(), True), numpy.arange(size))
            order += [] if drawn is None else drawn.tolist()
        if len(order) < len(own):
            self._reply.shuffles_alone = "original"
            return own
        rows, order[:] = order[: len(own)], order[len(own) :]
        return rows

    def grads_made(self) -> None:
        # An update that is written by hand reads the gradients before it can be told from other code.
        def wanted(link: Link, grad: Array, own: Array) -> Array | None:
            return grad if closeness.error_of(grad, own) <= self._grad_scale.allowed(grad) else None

        if not self.inventory.optimizers:
            self._take_grads(self._port.raw_grads, self.step.raw_grads, list(self.step.raw_grads), wanted)

    def grads_noted(self, keys: Sequence[int]) -> None:
        """Adam turns mere noise into a whole step, so the updates are compared from the same gradients."""

        def wanted(link: Link, grad: Array, own: Array) -> Array | None:
            if (weight := link.of_port(self._port.before)) is not None:
                updates = self._port.updates.get(link.port[0]), self.step.updates.get(link.original[0])
                grad = closeness.grad_for_original(grad, weight, *updates, own)
            return grad if self._grad_scale.is_near(grad, own) else None

        self._take_grads(self._port.grads, self.step.grads, keys, wanted)

    def tape_cut(self) -> None:
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        self.step.printed = self._printed.read()[:MOST_PRINTED]

    def weights_noted(self) -> None:
        if not self._request.follow:
            return
        for weight, _ in self.inventory.live():
            link = None if weight.first_op or weight.key in self._handed else self._link_of(weight.key, is_used=False)
            if link is not None:
                self.step.before |= self._start(link)
        self._take_weights(self._port.before, self.step.before, list(self.step.before))

    def weights_stepped(self, keys: Sequence[int]) -> None:
        self._take_weights(self._port.after, self.step.after, keys)

    def deliver(self, step: RecordedStep) -> None:
        reply, pairing = self._reply, self._pairing
        reply.step = replace(step, nodes=[], draws=[])
        if not self._request.follow:
            reply.step = replace(reply.step, before={}, after={}, raw_grads={})
        self._update_pairing()
        if pairing.has_changed:
            reply.links, pairing.has_changed = list(dict.fromkeys(pairing.links.values())), False
        reply.map_error, reply.uncertain = pairing.map_error, self.host_supply.uncertain
        reply.uncertain = reply.uncertain or torch_draws.misplaced(step.draws)
        reply.uncertain_start = reply.uncertain or self.host_supply.uncertain_start
        reply.shared_draw = torch_draws.used_twice(step.draws)
        reply.redrawn_on_host = self.host_supply.handed
        reply.shuffles_alone = "port" if self._port.batches else reply.shuffles_alone
        reply.has_ended, reply.failure = self._has_ended, self._failure
        self._handed = {key: each for key, each in self._handed.items() if key in self.inventory.weights}
        fed = (link for key, link in pairing.links.items() if self._port_starts and key in step.grads)
        for key in [key for link in fed for key in link.port]:
            self._port_starts.pop(key, None)
        self._reply = StepReply()
        reply.step, held = transfer.without_large_arrays(reply.step)
        step.before, step.grads, step.raw_grads, step.after = {}, {}, {}, {}
        if self._has_ended:
            # Its globals are in a cycle with its functions, and would keep the model while the two runs are compared.
            gc.collect()
        self._send(reply)
        self._received = self._await_request(step.nodes, held)

    def _send(self, message: object) -> None:
        with _ending_at_hang_up():
            self._connection.send(message)

    def _receive(self) -> Any:
        with _ending_at_hang_up():
            return self._connection.recv()

    def _fetch(self, wanted: transfer.ArrayWanted) -> Array:
        with _ending_at_hang_up():
            return transfer.fetch(self._connection, wanted)

    def _await_request(self, nodes: list[Node], held: transfer.Held) -> StepRequest:
        while not isinstance(request := self._receive(), StepRequest):
            with _ending_at_hang_up():
                if request == NODES:
                    self._connection.send(nodes)
                else:
                    transfer.send(self._connection, held.pop(request))
        transfer.fetch_at_each_use(request.step, self._fetch)
        of_weights = {draw.state for each in request.step.starts.values() for draw in each.draws}
        self._supply.refill(request.step.draws, of_weights)
        self._samples.refill(request.step)
        self.host_supply.refill(request.step)
        self._port_starts |= request.step.starts
        self._grad_scale.begin_step([request.largest_grad], request.step.rounding)
        if request.step.weights is not None:
            self._port_weights, self._stock = request.step.weights, None
            self._port_starts = {key: each for key, each in self._port_starts.items() if key in self._port_weights}
        return request

    def _update_pairing(self) -> None:
        weights = self.inventory.weights
        if (stock := (len(weights), next(reversed(weights), 0), self.inventory.surveys)) != self._stock:
            self._stock = stock
            self._pairing.update_weights(self._port_weights, weights)

    def _link_of(self, key: int, *, is_used: bool = True) -> Link | None:
        self._update_pairing()
        return self._pairing.pair(key, is_used=is_used)

    def _start(self, link: Link) -> Values:
        """Give these weights what is random in the port's starting values. Returns the values that they then have."""
        weights = {key: self.inventory.weights[key] for key in link.original}
        tensors = {key: each for key in link.original if (each := self.inventory.tensor(key)) is not None}
        is_known = all(key in self._port_starts or key in self._port.before for key in link.port)
        if not is_known or len(tensors) < len(weights) or any(each.is_fed for each in weights.values()):
            return {}
        is_handed = link.original[0] in self._handed
        if is_handed and all(sampled_digest(each) == self._handed[key] for key, each in tensors.items()):
            return {}
        own = {key: (each, self.lineage_of(each)) for key, each in tensors.items()}
        self._reply.starts.pop(link, None)
        if not self._start_by_digests(link, own, is_handed):
            self._start_by_values(link, own, is_handed)
        for key, tensor in tensors.items():
            self.lineages.forget(tensor)
            self._handed[key] = sampled_digest(tensor)
        return {key: array_of(each) for key, each in tensors.items()} if self.step.before else {}

    def _start_by_digests(self, link: Link, own: large.OwnWeights, is_handed: bool) -> bool:
        # In training, the port may have changed the weight since an earlier step.
        current = self._port.starts if self._port.before else self._port_starts
        port = [each for key in link.port if isinstance(each := current.get(key), LargeStart)]
        if len(port) < len(link.port) or (found := self._starts.compare_large(link, port, own)) is None:
            return False
        gap, values = found
        if gap is not None:
            mine = large.head_of(own[link.original[0]][0])
            self._reply.starts[link] = DifferentStart(link, gap, port[0].head, mine, is_handed)
        dtype = getattr(torch, port[0].dtype)
        for (tensor, _), value in zip(own.values(), values, strict=True):
            if gap is not None or dtype is not tensor.dtype:
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(value.to(dtype))
        return True

    def _start_by_values(self, link: Link, own: large.OwnWeights, is_handed: bool) -> None:
        port = {key: self._start_in_port(key) for key in link.port}
        weights = {key: self.inventory.weights[key] for key in link.original}
        rounding = max(each.rounding for each in (*weights.values(), self._port_weights[link.port[0]]))
        gap, mine, value = self._starts.compare(link, port, own, rounding, self.host_supply.left_over)
        if gap is not None:
            theirs = link.of_port({key: each.value for key, each in port.items()})
            assert theirs is not None
            held = (each.port.nbytes for each in self._reply.starts.values())
            # All of a weight that is set is needed to tell what has been done to it.
            if theirs.size > _MOST_SHOWN and (gap is not StartCause.SET or sum(held) > _MOST_HELD_BYTES):
                theirs, mine = (each.reshape(-1)[:_MOST_SHOWN].copy() for each in (theirs, mine))
            self._reply.starts[link] = DifferentStart(link, gap, theirs, mine, is_handed)
        for key, part in self._for_original(link, value).items():
            overwrite(own[key][0], part)

    def _start_in_port(self, key: int) -> StartValue:
        """The port may have used the weight in an earlier step, and changed it since."""
        start = self._port_starts.get(key)
        if isinstance(start, LargeStart):
            self._send(StartWanted(key))
            start = self._receive()
        is_current = key in self._port.starts or key not in self._port.before
        if isinstance(start, StartValue) and (is_current or numpy.array_equal(start.value, self._port.before[key])):
            return start
        now = self._port.before[key]
        return StartValue(now, numpy.ones(now.shape, bool), now.reshape(-1)[:0])

    def _for_original(self, link: Link, value: Array | None) -> Values:
        if value is None:
            return {}
        return link.for_original(value, [self.inventory.weights[key].shape for key in link.original])

    def _links_to_follow(self, keys: Sequence[int]) -> list[Link]:
        links = self._pairing.links if self._request.follow else {}
        return list(dict.fromkeys(links[key] for key in keys if key in links))

    def _take_weights(self, port: Values, own: Values, keys: Sequence[int]) -> None:
        for link in self._links_to_follow(keys):
            weight = link.of_port(port)
            if weight is not None and link.is_in(port, own) and _are_equal(link, weight, own):
                transfer.refer_to_port(link, port, own)
                continue
            for key, value in self._for_original(link, weight).items():
                if (tensor := self.inventory.tensor(key)) is not None:
                    overwrite(tensor, value)

    def _take_grads(
        self, port: Values, own: Values, keys: Sequence[int], wanted: Callable[[Link, Array, Array], Array | None]
    ) -> None:
        for link in self._links_to_follow(keys):
            if (grad := link.of_port(port)) is None or not link.is_in(port, own):
                continue
            if _are_equal(link, grad, own):
                if own is self.step.grads:
                    transfer.refer_to_port(link, port, own, self.step.raw_grads)
                continue
            for key, value in self._for_original(link, wanted(link, grad, link.of_original(own, grad.shape))).items():
                tensor = self.inventory.tensor(key)
                if tensor is not None and tensor.grad is not None and tensor.grad.layout is torch.strided:
                    overwrite(tensor.grad, value)


def _are_equal(link: Link, port: Array, own: Values) -> bool:
    return numpy.array_equal(port, link.of_original(own, port.shape))


@contextmanager
def _ending_at_hang_up() -> Iterator[None]:
    """The port hangs up when it has no more need of the original."""
    try:
        yield
    except (EOFError, OSError):
        os._exit(0)
