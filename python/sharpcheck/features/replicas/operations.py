"""A finished call, reduced to which tensors it read, made and wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sharpcheck.model import events
from sharpcheck.model.events import ModuleView, TensorView


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = names(
    "to to_type type_as cpu cuda half float double bfloat16 clone detach alias contiguous pin_memory copy_ set_ "
    "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as t get_T get_mT "
    "transpose permute movedim moveaxis swapaxes narrow slice select split split_with_sizes tensor_split chunk unbind "
    "hsplit vsplit index index_select get_TensorItems set_TensorItems cat concat concatenate stack hstack vstack "
    "column_stack parameters_to_vector Parameter AsParameter .ctor"
)
"""These put elements elsewhere, and compute nothing."""

CLIPS = names("clip_grad_norm_ clip_grad_value_")

_OVERWRITES = names("copy_ set_ zero_ fill_ zeros_ ones_ constant_ normal_ uniform_")
_WRITE_NO_VALUES = names("requires_grad_ detach_ rename_ squeeze_ unsqueeze_ t_ transpose_") | CLIPS
_TAKE_ONLY_SHAPE = names("type_as view_as reshape_as expand_as to")


@dataclass(frozen=True)
class Write:
    target: TensorView
    sources: list[TensorView]
    overwrites: bool
    """The new values owe nothing to the old ones."""


class Operation:
    """Its views show the tensors as the call left them."""

    def __init__(self, call: events.Call, event: events.Return) -> None:
        self.site, self.name, self.modes = call.site, call.site.name, call.modes
        self.result, self.leaves = event.result, event.leaves
        # A call may dispose of its argument, which has still gone into the result.
        self.arguments = [
            before if isinstance(after, events.Disposed) else after
            for before, after in zip(call.arguments, event.arguments, strict=True)
        ]

    @property
    def module(self) -> ModuleView | None:
        first = self.arguments[0] if self.arguments else None
        return first if isinstance(first, ModuleView) else None

    @property
    def runs_module(self) -> bool:
        return self.name in ("call", "forward") and self.module is not None

    @cached_property
    def inputs(self) -> list[TensorView]:
        """The tensors whose values it read."""
        if self.name.endswith("_like") or self.name.startswith("new_") or self.name == "get_grad":
            return []
        given = tensors_in(self.arguments)
        return given[:1] if self.name in _TAKE_ONLY_SHAPE else given

    @cached_property
    def outputs(self) -> list[TensorView]:
        """The tensors that it returned, and was not given. They may be views of its inputs."""
        given = {each.id for each in self.inputs}
        return [each for each in tensors_in(self.result) if each.id not in given] if given or self.is_new else []

    @property
    def is_new(self) -> bool:
        """It makes its result, and does not hand out a tensor that is kept somewhere."""
        return self.name != "get_grad" and self.module is None

    @cached_property
    def writes(self) -> list[Write]:
        name, inputs = self.name, self.inputs
        if self.module is not None:
            if name not in ("load", "load_state_dict"):
                return []
            given = next((each for each in self.arguments if isinstance(each, dict)), {})
            return [Write(view, tensors_in(given.get(key)), True) for key, view in parameters_in(self.module)]
        if name == "vector_to_parameters":
            return [Write(each, inputs[:1], True) for each in inputs[1:]]
        if inputs and (name == "set_TensorItems" or (name.endswith("_") and name not in _WRITE_NO_VALUES)):
            return [Write(inputs[0], inputs[1:], name in _OVERWRITES)]
        return []


def argument(site: events.Site, arguments: list[events.Value], name: str) -> events.Value:
    known = [each.name for each in site.parameters]
    return arguments[known.index(name) + site.has_receiver] if name in known else None


def tensors_in(value: events.Value) -> list[TensorView]:
    return [each for each in events.views_in(value) if isinstance(each, TensorView)]


def modules_in(view: ModuleView, prefix: str = "") -> Iterator[tuple[str, ModuleView]]:
    yield prefix, view
    for name, child in view.children.items():
        yield from modules_in(child, f"{prefix}{name}.")


def parameters_in(view: ModuleView, prefix: str = "") -> Iterator[tuple[str, TensorView]]:
    for path, module in modules_in(view, prefix):
        yield from ((path + name, each) for name, each in module.parameters.items() if isinstance(each, TensorView))
