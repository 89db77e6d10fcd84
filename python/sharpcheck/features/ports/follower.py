"""The original's recorder. It gives the original the port's weights, draws and batches as it comes to them."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy
import torch
from torch import nn

from sharpcheck.features.ports import closeness, draws, host_generators, records
from sharpcheck.features.ports.calls import TorchCall
from sharpcheck.features.ports.host_draws import HostSupply, Request
from sharpcheck.features.ports.pairing import Pairing
from sharpcheck.features.ports.recorder import Recorder
from sharpcheck.features.ports.records import (
    Account,
    Array,
    Brief,
    Draw,
    Failure,
    Kind,
    Link,
    OtherStart,
    Place,
    Start,
    Stretch,
    Values,
    Weight,
)
from sharpcheck.features.ports.request import Renaming
from sharpcheck.features.ports.starts import Starts
from sharpcheck.features.ports.surroundings import Surroundings
from sharpcheck.features.ports.tape import array_of, has_values, overwrite


class Follower(Recorder):
    def __init__(self, line: Connection, renamings: Sequence[Renaming], surroundings: Surroundings) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self._line, self._surroundings = line, surroundings
        self._pairing = Pairing(renamings)
        self._supply = draws.Supply()
        self.host_supply = HostSupply(self._supply, self._ask_order)
        self._starts = Starts()
        self._port_starts: dict[int, Start] = {}
        self._grad_scale = closeness.Scale()
        self._port_weights: dict[int, Weight] = {}
        self._stock: object = None
        self._handed: Values = {}
        self._account = Account()
        self._has_ended = False
        self._failure: Failure | None = None
        self._brief = self._await_brief([])

    @property
    def _port(self) -> Stretch:
        return self._brief.stretch

    def locate(self) -> tuple[Place | None, nn.Module | None]:
        return self._surroundings.locate()

    def fail(self, error: Exception) -> NoReturn:
        with suppress(OSError):
            self._line.send(Account(fault="".join(traceback.format_exception(error))))
        os._exit(0)

    def end(self, failure: Failure | None) -> NoReturn:
        with self.lock, self.guarded():
            if not self._in_step:
                self.close_step()
            self._has_ended, self._failure = True, failure
            self.finish()
        os._exit(0)

    def record(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().record(function, args, kwargs)
        if not self.steps and (function is torch.Tensor.requires_grad_ or kwargs.get("requires_grad")):
            with self.guarded():
                self._give_back_draws(result)
        return result

    def add_parameter(self, tensor: torch.Tensor, place: Place | None) -> None:
        if has_values(tensor):
            self.inventory.add(tensor, place)
            self._give_back_draws(tensor)

    def _give_back_draws(self, tensor: torch.Tensor) -> None:
        if (
            (lineage := self.lineages.of(tensor))
            and len(lineage.draws) == 1
            and lineage.draws[0].size == tensor.numel()
        ):
            self._supply.give_back(lineage.draws)

    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        if self._brief.follow and (link := self._link_of(weight.key)):
            self._start(link)

    def drew(self, call: TorchCall, result: Any, draw: Draw) -> Any:
        source = draw.source = self._supply.take(draw, self._follows_a_log)
        self.keep_draw(draw)
        if source is None:
            return result if draws.is_mask(draw) else self._draw_from_host(call, result, draw)
        if (source.state, source.device[:3]) == (draw.state, draw.device[:3]):
            return result
        self._account.redrawn = self._account.redrawn or (source.place, draw.place)
        return draws.rerun(call, result, source)

    def _follows_a_log(self) -> bool:
        """Whether there has been a pass, and no backward can come of it. Else a draw may be early for the next step."""
        origins = self.tape.origins.items()
        made = (each for each, it in origins if it.tape == self.tape.number and it.kind is Kind.LEARNED)
        return bool(self.stretch.uses) and not self.stretch.backwards and not any(each.requires_grad for each in made)

    def _ask_order(self, size: int) -> list[int]:
        self._send(records.OrderWanted(size))
        order: list[int] = self._receive()
        return order

    def _draw_from_host(self, call: TorchCall, result: Any, draw: Draw) -> Any:
        request = Request(draw.place, draw.place, draw.in_training)
        if (values := host_generators.for_torch(self.host_supply, request, call, draw)) is not None:
            overwrite(result, values.reshape(result.shape))
        return result

    def batch(self, own: list[int], size: int, order: list[int], is_first: bool) -> list[int]:
        """The rows for a shuffling loader's next batch. `order` is what is left of the port's for this epoch."""
        self.close_step()
        batches, place = self._port.batches, self.locate()[0]
        if found := next((each for each in batches if len(each[0]) == len(own) and max(each[0]) < size), None):
            batches.remove(found)
            if found[0] != own:
                self._account.redrawn = self._account.redrawn or (found[1], place)
            return found[0]
        if is_first and (draw := self._supply.take_sized("randperm", size, in_training=True)):
            order += draw.order or []
            self._account.redrawn = self._account.redrawn or (draw.place, place)
        elif is_first:
            drawn = self.host_supply.order(Request(place, place, self.is_training(), True), numpy.arange(size))
            order += [] if drawn is None else drawn.tolist()
        if len(order) < len(own):
            self._account.shuffles_alone = "original"
            return own
        rows, order[:] = order[: len(own)], order[len(own) :]
        return rows

    def grads_made(self) -> None:
        # An update that is written by hand reads the grads before it can be told from other code.
        def wanted(link: Link, grad: Array, own: Array) -> Array | None:
            return grad if closeness.error_of(grad, own) <= self._grad_scale.allowed(grad) else None

        if not self.inventory.optimizers:
            self._take_grads(self._port.raw_grads, self.stretch.raw_grads, list(self.stretch.raw_grads), wanted)

    def grads_noted(self, keys: Sequence[int]) -> None:
        """Adam makes a whole step of a grad that is only noise, so the updates are compared from the same grads."""

        def wanted(link: Link, grad: Array, own: Array) -> Array | None:
            if (weight := link.of_port(self._port.before)) is not None:
                updates = self._port.updates.get(link.port[0]), self.stretch.updates.get(link.original[0])
                grad = closeness.grad_for_original(grad, weight, *updates, own)
            return grad if self._grad_scale.is_near(grad, own) else None

        self._take_grads(self._port.grads, self.stretch.grads, keys, wanted)

    def weights_noted(self) -> None:
        if not self._brief.follow:
            return
        for weight, _ in self.inventory.live():
            link = None if weight.first_op or weight.key in self._handed else self._link_of(weight.key, is_used=False)
            if link is not None:
                self.stretch.before |= self._start(link)
        self._take_weights(self._port.before, list(self.stretch.before))

    def weights_stepped(self, keys: Sequence[int]) -> None:
        self._take_weights(self._port.after, keys)

    def deliver(self, stretch: Stretch) -> None:
        account, pairing = self._account, self._pairing
        account.stretch = replace(stretch, nodes=[], draws=[])
        if not self._brief.follow:
            account.stretch = replace(account.stretch, before={}, after={}, raw_grads={})
        self._take_stock()
        if pairing.has_changed:
            account.links, pairing.has_changed = list(dict.fromkeys(pairing.links.values())), False
        account.map_error, account.doubt = pairing.map_error, self.host_supply.doubt
        account.doubt = account.doubt or draws.misplaced(stretch.draws)
        account.doubt_of_starts = account.doubt or self.host_supply.weights_doubt
        account.shared_draw = draws.used_twice(stretch.draws)
        account.redrawn_on_host = self.host_supply.handed
        account.shuffles_alone = "port" if self._port.batches else account.shuffles_alone
        account.has_ended, account.failure = self._has_ended, self._failure
        # Only the fact is kept of weights whose initialisation is over.
        weights = self.inventory.weights
        self._handed = {
            key: _GONE if weights[key].is_fed else each for key, each in self._handed.items() if key in weights
        }
        self._account = Account()
        self._send(account)
        self._brief = self._await_brief(stretch.nodes)

    def _send(self, message: object) -> None:
        try:
            self._line.send(message)
        except OSError:
            os._exit(0)

    def _receive(self) -> Any:
        """The port hangs up when it has no more need of the original."""
        try:
            return self._line.recv()
        except (EOFError, OSError):
            os._exit(0)

    def _await_brief(self, nodes: list[records.Node]) -> Brief:
        while (message := self._receive()) == records.NODES:
            self._send(nodes)
        brief: Brief = message
        of_weights = {draw.state for each in brief.stretch.starts.values() for draw in each.draws}
        self._supply.refill(brief.stretch.draws, of_weights)
        self.host_supply.refill(brief.stretch)
        self._port_starts |= brief.stretch.starts
        self._grad_scale.begin_step(iter(brief.stretch.grads.values()), brief.stretch.rounding)
        if brief.stretch.weights is not None:
            self._port_weights, self._stock = brief.stretch.weights, None
            self._port_starts = {key: each for key, each in self._port_starts.items() if key in self._port_weights}
        return brief

    def _take_stock(self) -> None:
        weights = self.inventory.weights
        if (stock := (len(weights), next(reversed(weights), 0), self.inventory.surveys)) != self._stock:
            self._stock = stock
            self._pairing.take_stock(self._port_weights, weights)

    def _link_of(self, key: int, *, is_used: bool = True) -> Link | None:
        self._take_stock()
        return self._pairing.pair(key, is_used=is_used)

    def _start(self, link: Link) -> Values:
        """Give these weights what is random in the port's starting values. Returns the values that they then have."""
        weights = {key: self.inventory.weights[key] for key in link.original}
        tensors = {key: each for key in link.original if (each := self.inventory.tensor(key)) is not None}
        port = {key: start for key in link.port if (start := self._start_in_port(key))}
        if len(port) < len(link.port) or len(tensors) < len(weights) or any(each.is_fed for each in weights.values()):
            return {}
        is_handed = link.original[0] in self._handed
        if is_handed and all(numpy.array_equal(array_of(each), self._handed[key]) for key, each in tensors.items()):
            return {}
        own = {key: (each, self.lineage_of(each)) for key, each in tensors.items()}
        rounding = max(each.rounding for each in (*weights.values(), self._port_weights[link.port[0]]))
        gap, mine, value = self._starts.compare(link, port, own, rounding, self.host_supply.left_over)
        self._account.starts.pop(link, None)
        if gap is not None:
            theirs = link.of_port({key: each.value for key, each in port.items()})
            assert theirs is not None
            self._account.starts[link] = OtherStart(link, gap, theirs, mine, is_handed)
        values = self._for_original(link, value)
        for key, tensor in tensors.items():
            overwrite(tensor, values[key])
            self.lineages.forget(tensor)
            self._handed[key] = array_of(tensor)
        return values

    def _start_in_port(self, key: int) -> Start | None:
        """The port may have used the weight in an earlier step, and changed it since."""
        start, now = self._port_starts.get(key), self._port.before.get(key)
        if key in self._port.starts or now is None or (start is not None and numpy.array_equal(start.value, now)):
            return start
        return Start(now, numpy.ones(now.shape, bool), now.reshape(-1)[:0])

    def _for_original(self, link: Link, value: Array | None) -> Values:
        if value is None:
            return {}
        return link.for_original(value, [self.inventory.weights[key].shape for key in link.original])

    def _links_to_follow(self, keys: Sequence[int]) -> list[Link]:
        links = self._pairing.links if self._brief.follow else {}
        return list(dict.fromkeys(links[key] for key in keys if key in links))

    def _take_weights(self, values: Values, keys: Sequence[int]) -> None:
        for link in self._links_to_follow(keys):
            for key, value in self._for_original(link, link.of_port(values)).items():
                if (tensor := self.inventory.tensor(key)) is not None:
                    overwrite(tensor, value)

    def _take_grads(
        self, port: Values, own: Values, keys: Sequence[int], wanted: Callable[[Link, Array, Array], Array | None]
    ) -> None:
        for link in self._links_to_follow(keys):
            grad = link.of_port(port)
            mine = None if grad is None else link.of_original(own, grad.shape)
            if grad is None or mine is None or numpy.array_equal(grad, mine):
                continue
            for key, value in self._for_original(link, wanted(link, grad, mine)).items():
                tensor = self.inventory.tensor(key)
                if tensor is not None and tensor.grad is not None and tensor.grad.layout is torch.strided:
                    overwrite(tensor.grad, value)


_GONE: Array = numpy.empty(0)
