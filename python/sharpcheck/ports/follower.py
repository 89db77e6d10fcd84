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

from sharpcheck.ports import closeness, draws, records
from sharpcheck.ports.calls import TorchCall
from sharpcheck.ports.pairing import Pairing
from sharpcheck.ports.recorder import Recorder
from sharpcheck.ports.records import Account, Array, Brief, Draw, Failure, Feed, Link, Place, Stretch, Values, Weight
from sharpcheck.ports.request import Renaming
from sharpcheck.ports.surroundings import Surroundings
from sharpcheck.ports.tape import array_of, has_values, overwrite

_SAME_DATA = 1e-5
_MOST_REFED = 8


class Follower(Recorder):
    def __init__(self, line: Connection, renamings: Sequence[Renaming], surroundings: Surroundings) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self._line, self._surroundings = line, surroundings
        self._pairing = Pairing(renamings)
        self._supply = draws.Supply()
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

    def start_weight(self, weight: Weight, tensor: torch.Tensor) -> None:
        if self._brief.follow and (link := self._link_of(weight.key)):
            self._start(link)

    def drew(self, call: TorchCall, result: Any, draw: Draw) -> Any:
        source = self._supply.take(draw)
        if source is None or (source.state, source.device[:3]) == (draw.state, draw.device[:3]):
            return result
        self._account.redrawn = self._account.redrawn or (source.place, draw.place)
        return draws.rerun(call, result, source)

    def batch(self, own: list[int], size: int, order: list[int], is_first: bool) -> list[int]:
        """The rows for a shuffling loader's next batch. `order` is what is left of the port's for this epoch."""
        self.close_step()
        batches = self._port.batches
        found = next((each for each in batches if len(each[0]) == len(own) and max(each[0]) < size), None)
        draw = self._supply.take_order(size) if is_first and found is None else None
        order += draw.order if draw and draw.order else []
        if found is not None:
            batches.remove(found)
        elif len(order) < len(own):
            self._supply.has_run_short, self._account.shuffles_alone = True, "original"
            return own
        rows = order[: len(own)] if found is None else found[0]
        del order[: len(own)]
        if rows != own and (place := found[1] if found else draw and draw.place):
            self._account.redrawn = self._account.redrawn or (place, self.locate()[0])
        return rows

    def fed(self, call: TorchCall, data: list[torch.Tensor], is_input: bool) -> TorchCall:
        """Data from generators that cannot be shared is replaced where it meets the model."""
        if not self._port.feeds or not self._has_foreign_data():
            return call
        swaps = {}
        for tensor in filter(has_values, data):
            origin, value = self._origin_of(tensor), array_of(tensor)
            alike = [each for each in self._port.feeds if _is_like(each.value, value) and each.is_input == is_input]
            if not alike or not origin.op or (origin.layer is not None and not is_input):
                continue
            limit = _SAME_DATA * closeness.largest(value)
            same = next((each for each in alike if closeness.error_of(each.value, value) <= limit), None)
            self._port.feeds.remove(same or alike[0])
            if same is None:
                swaps[id(tensor)] = torch.from_numpy(alike[0].value.copy()).to(tensor)
                if len(self._account.refed) < _MOST_REFED:
                    self._account.refed.append((alike[0], Feed(value, is_input, origin.place)))
        return call.with_tensors(lambda each: swaps.get(id(each), each)) if swaps else call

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
        account.stretch = replace(stretch, nodes=[])
        if not self._brief.follow:
            account.stretch = replace(account.stretch, before={}, after={}, raw_grads={})
        self._take_stock()
        if pairing.has_changed:
            account.links, pairing.has_changed = list(dict.fromkeys(pairing.links.values())), False
        account.map_error, account.has_foreign_data = pairing.map_error, self._has_foreign_data()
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

    def _await_brief(self, nodes: list[records.Node]) -> Brief:
        """The port hangs up when it has no more need of the original."""
        try:
            while (message := self._line.recv()) == records.NODES:
                self._send(nodes)
        except (EOFError, OSError):
            os._exit(0)
        brief: Brief = message
        self._supply.refill(brief.stretch.draws)
        self._grad_scale.begin_step(iter(brief.stretch.grads.values()), brief.stretch.rounding)
        if brief.stretch.weights is not None:
            self._port_weights, self._stock = brief.stretch.weights, None
        return brief

    def _has_foreign_data(self) -> bool:
        """Whether both programs draw data, and at least one of them not with torch."""
        in_port, supply = self._brief.has_own_randomness or bool(self._port.batches), self._supply
        if not (in_port or supply.has_unused_data):
            return False
        return self._surroundings.has_own_randomness() or (in_port and supply.has_run_short)

    def _take_stock(self) -> None:
        weights = self.inventory.weights
        if (stock := (len(weights), next(reversed(weights), 0), self.inventory.surveys)) != self._stock:
            self._stock = stock
            self._pairing.take_stock(self._port_weights, weights)

    def _link_of(self, key: int, *, is_used: bool = True) -> Link | None:
        self._take_stock()
        return self._pairing.pair(key, is_used=is_used)

    def _start(self, link: Link) -> Values:
        """Give these weights the port's starting values, which are returned. Their own are kept for the report."""
        source = self._port.before | self._port.starts
        values = self._for_original(link, link.of_port(source))
        for key, value in values.items():
            if (tensor := self.inventory.tensor(key)) is None or self.inventory.weights[key].is_fed:
                continue
            own = array_of(tensor)
            if key not in self._handed or (
                key in self.stretch.starts and not numpy.array_equal(own, self._handed[key])
            ):
                self._account.unsure_starts |= {key} & self._handed.keys()
                self._account.port_starts |= {each: source[each] for each in link.port}
                self.stretch.starts[key] = own
            overwrite(tensor, value)
            self._handed[key] = array_of(tensor)
        return values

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


def _is_like(one: Array, other: Array) -> bool:
    return one.shape == other.shape and one.dtype.kind == other.dtype.kind
