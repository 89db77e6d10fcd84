"""Gives the twins back the values that they have dropped for a load or a move. See twins/sharing.py."""

from collections.abc import Iterator

import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.twins import kernels, registration
from sharpcheck.engine.twins.registry import Twins, overwrite
from sharpcheck.engine.twins.sharing import is_large, storage_of
from sharpcheck.model import events
from sharpcheck.model.findings import Code


def let_go_of(root: events.Value) -> None:
    """The views of a call would otherwise keep every tensor that C# replaces in it. They keep their shapes."""
    for _, module in events.modules_in(root) if isinstance(root, events.ModuleView) else ():
        for view in events.tensor_views_in([module.parameters, module.buffers, module.fields]):
            if is_large(data := view.data):
                with torch.inference_mode(data.is_inference()):
                    data.data = data.new_zeros(()).expand(data.shape)


def take_back(twins: Twins, root: events.Value) -> None:
    """From C#, on trust until `check`."""
    dropped = twins.dropped
    for _, view, twin in _pairs(twins, root):
        if (storage := storage_of(twin)) in dropped.digests and storage not in dropped.partners:
            data = dropped.partners[storage] = view.data.to(twin.device, twin.dtype).contiguous()
            is_free = view.storage not in twins.exposed and data.shape == twin.shape
            if not (is_free and kernels.current.share(data, twin, True)) and data.shape == twin.shape:
                overwrite(twin, data)


def check(comparison: Comparison, root: events.Value, is_comparable: bool) -> None:
    """Those that the twin's call has not written since must have come back as they were."""
    dropped = comparison.twins.dropped
    for name, _, twin in _pairs(comparison.twins, root) if is_comparable else ():
        data = dropped.partners.pop(storage_of(twin), None)
        if data is not None and kernels.current.digest(data) != dropped.digests[storage_of(twin)]:
            rule = "must have the same digest: so large a tensor is not held twice"
            comparison.add(Draft(Code.STATE_VALUE, name, "other values", "its own", rule=rule, twin=twin))
    dropped.digests.clear()
    dropped.partners.clear()


def _pairs(twins: Twins, root: events.Value) -> Iterator[tuple[str, events.TensorView, torch.Tensor]]:
    for path, module, parts in registration.walk(root, twins) if isinstance(root, events.ModuleView) else ():
        for name, view in (*parts.parameters.items(), *parts.buffers.items()):
            twin = registration.tensor_named(twins.objects[module.id], name)
            if isinstance(view, events.TensorView) and twin is not None and is_large(twin):
                yield path + name, view, twin
