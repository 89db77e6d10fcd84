"""The PyTorch object that stands for each C# one."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from sharpcheck.engine.twins import graph, kernels, spelling
from sharpcheck.engine.twins.coroutine import call_program
from sharpcheck.engine.twins.errors import Unmapped, UsesDisposed
from sharpcheck.engine.twins.loads import Load
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.sharing import Dropped
from sharpcheck.model import events

PLAIN_TYPES = frozenset((type(None), bool, int, float, complex, str, slice, type(...), torch.device))
"""These are the same on both sides."""

_CALLABLE_TWINS = (torch.nn.Module, torch.distributions.Transform, type(torch.distributions.constraints.dependent))


@dataclass(frozen=True)
class Returned:
    """A sequence that a call returned: what C# listed, and what PyTorch did."""

    csharp: list[int]
    pytorch: list[Any]


class Twins:
    def __init__(self) -> None:
        self.tensors: dict[int, torch.Tensor] = {}
        self.objects: dict[int, Any] = {}
        self.exposed: set[int] = set()
        """The storages that the program can write to with no call that the twin repeats."""
        self.copied: set[int] = set()
        """Those of them with a tensor whose twin is a mere copy, and so is no view of any other twin."""
        self.uncopied: dict[int, events.Site] = {}
        """The storages of tensors that a call has returned as they were, where PyTorch made a copy."""
        self.has_custom_functions = False
        """Without one, a backward cannot call the program back."""
        self.accumulating: dict[int, dict[int, torch.Tensor]] = {}
        """For each backward that is in a callback, its leaves by id(). The two sides fill their grads in different
        orders, so those are compared when the last such backward ends."""
        self.reshapings = 0
        """Goes up whenever the structure of any module may have changed."""
        self.untracked_count = 0
        """How many tensors have turned up that no call was seen to make."""
        self.initial_state: set[int] = set()
        """The tensors of optimizers that have not stepped. They are filled with a constant, and are not untracked."""
        self.entry_places: list[int] = []
        """Which arguments of the call that begins are a state dict's entries. See observers/state_dict_entries.py."""
        self.dropped = Dropped()
        self.has_scripts = False
        """Whether TorchScript has a twin, which it will not have in a replay."""
        self.has_lost_script_mode = False
        self.last_load: Load | None = None
        """Until observers/partial_loads.py has taken it."""

    def forget(self, freed: events.Freed) -> None:
        for tensor in freed.tensors:
            self.tensors.pop(tensor, None)
        self.initial_state.difference_update(freed.tensors)
        for identity in freed.objects:
            self.objects.pop(identity, None)
        self.exposed.difference_update(freed.storages)
        self.copied.difference_update(freed.storages)
        for storage in self.uncopied.keys() & freed.storages:
            del self.uncopied[storage]

    def tensor(self, view: events.TensorView) -> torch.Tensor:
        twin = self.tensors.get(view.id)
        if twin is None:
            self.untracked_count += view.id not in self.initial_state
            return self.adopt(view, graph.TaintedLeaves(unknown=True))
        if self.exposed:
            self.take_written(view)
        return twin

    def take_written(self, view: events.TensorView) -> None:
        """What the program writes straight to the memory of a tensor, or of its grad, is input."""
        twin = self.tensors.get(view.id) if view.storage in self.exposed else None
        if twin is not None and twin.shape == view.data.shape and "sharing" not in notes_of(twin).standing:
            overwrite(twin, view.data)
        if view.grad is not None:
            self.take_written(view.grad)

    def adopt(self, view: events.TensorView, upstream: graph.TaintedLeaves) -> torch.Tensor:
        """Give a tensor a twin that is a plain copy, in place of one that a call should have made."""
        twin = copy_of(view)
        graph.taint(twin, upstream)
        if view.grad is not None and view.is_leaf:
            set_grad(twin, self.adopt(view.grad, upstream))
        self.tensors[view.id] = twin
        return twin

    def translate(self, value: events.Value) -> Any:
        """A C# value as PyTorch would be given it."""
        if type(value) is events.TensorView:
            return self.tensor(value)
        if type(value) in PLAIN_TYPES:
            return value
        if type(value) is events.ModuleView and isinstance(twin := self.objects.get(value.id), torch.nn.Module):
            return twin
        if type(value) is events.Numbers:
            return value.data.tolist()
        match value:
            case list():
                return [self.translate(item) for item in value]
            case tuple():
                return tuple(self.translate(item) for item in value)
            case dict():
                return {key: self.translate(item) for key, item in value.items()}
            case events.Choice():
                return spelling.choice(value)
            case events.Listing():
                return self._listing(value)
            case events.Callback(key=str(key)):
                return lambda *arguments: call_program(key, arguments)
            case events.Callback():
                raise Unmapped("it is given a delegate whose code is not in the program")
            case events.Disposed():
                raise UsesDisposed
            case events.ObjectView(library=False):
                return _without_code(self.objects.get(value.id, value))
            case events.ObjectView() | events.ModuleView() | events.OptimizerView():
                if value.id not in self.objects:
                    raise Unmapped(f"the {value.type} that it uses was made by a call that was not replayed")
                return _without_code(self.objects[value.id])
        return value

    def remember_listing(self, listing: events.Listing, pytorch: list[Any]) -> None:
        self.objects[listing.id] = Returned(_identities(listing), pytorch)

    def _listing(self, listing: events.Listing) -> list[Any]:
        # `SGD(model.parameters())` must get what PyTorch's parameters() gave, which may be another list.
        returned = self.objects.get(listing.id)
        if isinstance(returned, Returned) and returned.csharp == _identities(listing):
            return [_without_code(item) for item in returned.pytorch]
        return [self.translate(item) for item in listing.items]


def _without_code(twin: Any) -> Any:
    """A trace could otherwise fetch a function or a class as one call's result, and have another call it."""
    if isinstance(twin, list | tuple | dict):
        for item in twin.values() if isinstance(twin, dict) else twin:
            _without_code(item)
    elif isinstance(twin, ModuleType) or (callable(twin) and not isinstance(twin, _CALLABLE_TWINS)):
        raise Unmapped("its twin would be given code, and not data")
    return twin


def copy_of(view: events.TensorView) -> torch.Tensor:
    with torch.inference_mode(view.data.is_inference()), torch.enable_grad():
        twin = view.data.clone()
        if view.is_parameter and view.is_leaf:
            return torch.nn.Parameter(twin, view.requires_grad)
        twin.requires_grad_(view.requires_grad)
        return twin if view.is_leaf else twin.clone()


def overwrite(twin: torch.Tensor, data: torch.Tensor, view: int = 0) -> None:
    """Change a twin's values behind autograd's back: a new version would break its backward."""
    if kernels.current.overwrite(view, twin, data) or twin.is_meta:
        return
    with torch.inference_mode(twin.is_inference()):
        target = twin.data
        if target.layout == torch.strided:
            # An expanded view repeats one element, and refuses to be written as a whole.
            for dimension, stride in enumerate(target.stride()):
                if stride == 0 and target.size(dimension) > 1:
                    target, data = target.narrow(dimension, 0, 1), data.narrow(dimension, 0, 1)
        target.copy_(data)


def set_grad(twin: torch.Tensor, grad: torch.Tensor | None) -> None:
    """Assign a grad even on another device or of another dtype, which TorchSharp allows and PyTorch does not."""
    if grad is None or (grad.device, grad.dtype, grad.shape) == (twin.device, twin.dtype, twin.shape):
        twin.grad = grad
        return
    if grad.device != twin.device and not torch._has_compatible_shallow_copy_type(twin, grad):
        # Between XLA and the CPU there is no such trick, so the grad stays beside the twin.
        grad = torch.zeros_like(grad, device=twin.device) if grad.is_meta else grad.to(twin.device)
    twin.grad = torch.zeros_like(twin)
    twin.grad.data = grad.detach()


def modules_in(root: torch.nn.Module, found: dict[int, torch.nn.Module] | None = None) -> list[torch.nn.Module]:
    """As `root.modules()`, which spends most of its time on names."""
    seen = {} if found is None else found
    seen[id(root)] = root
    for child in root._modules.values():
        if child is not None and id(child) not in seen:
            modules_in(child, seen)
    return list(seen.values()) if found is None else []


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The twin tensors in a translated value, with those of modules and optimizers."""
    if type(value) in PLAIN_TYPES:
        return []
    if isinstance(value, torch.Tensor):
        return [value]
    if type(value) is list:
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, torch.nn.Module):
        modules = modules_in(value)
        found = [
            *(one for each in modules for one in each._parameters.values()),
            *(one for each in modules for one in each._buffers.values()),
        ]
        return list({id(each): each for each in found if each is not None}.values())
    if isinstance(value, torch.optim.Optimizer):
        return [parameter for group in value.param_groups for parameter in group["params"]]
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, torch.distributions.Distribution):
        value = list(vars(value).values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def _identities(listing: events.Listing) -> list[int]:
    return [getattr(view, "id", 0) for view in events.views_in(listing)]
