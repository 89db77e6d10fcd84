"""One step of an optimizer of TorchSharp's, as the declarations see it."""

from dataclasses import dataclass, field
from typing import Any

import torch

from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.flows import Flow, Flows
from sharpcheck.features.replicas.settings import Changes, Setting
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker, parameters_of
from sharpcheck.model import events


@dataclass
class SteppedParameter:
    """What it did with one parameter."""

    site: events.Site
    optimizer: str
    weight: TrackedWeight
    device: torch.device
    grad: torch.Tensor
    flow: Flow
    before: torch.Tensor
    after: torch.Tensor
    options: dict[str, Any] = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)


class OptimizerStep:
    """Make it before either side has run, since a step may change the gradients."""

    def __init__(self, call: events.Call, weights: WeightTracker, flows: Flows) -> None:
        self._site, self._weights, self._flows = call.site, weights, flows
        self._has_closure = any(isinstance(each, events.Callback) for each in call.arguments)
        self._stepped = self._read(call.arguments[0])

    def finish(self, optimizer: events.OptimizerView) -> list[SteppedParameter]:
        latest = self._read(optimizer) if self._has_closure else {}
        settings = self._weights.settings.of(optimizer)
        for view in parameters_of(optimizer):
            if (stepped := self._stepped.get(view.id)) is not None:
                stepped.after = closeness.cpu_copy(view.data)
                setting = settings.get(id(stepped.weight.twin()), Setting())
                stepped.options, stepped.changes = setting.options, setting.changes
                if view.id in latest:
                    stepped.grad, stepped.flow = latest[view.id].grad, latest[view.id].flow
        return list(self._stepped.values())

    def _read(self, optimizer: events.OptimizerView) -> dict[int, SteppedParameter]:
        found = {}
        for view in parameters_of(optimizer):
            weight = self._weights.of(view)
            if weight is not None and weight.id == view.id:
                self._flows.inspect_grad(view)
                before = closeness.cpu_copy(view.data)
                grad = torch.zeros_like(before) if view.grad is None else closeness.cpu_copy(view.grad.data)
                flow = {} if view.grad is None else self._flows.arrive(view.grad)
                found[view.id] = SteppedParameter(
                    self._site, optimizer.type, weight, weight.device, grad, flow, before, before
                )
        return found
