"""A finished call, reduced to which tensors it read, made and wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sharpcheck.engine.mapping.dataflow import dataflow_of
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.model import events
from sharpcheck.model.events import ModuleView, TensorView, modules_in, tensor_views_in


@dataclass(frozen=True)
class Write:
    target: TensorView
    sources: list[TensorView]
    overwrites: bool
    """The new values do not depend on the old ones."""


class Operation:
    """Its views show the tensors as the call left them."""

    def __init__(self, call: events.Call, event: events.Return) -> None:
        self.site, self.modes = call.site, call.modes
        self.meaning, self.dataflow = meaning_of(call.site), dataflow_of(call.site)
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
        return self.meaning.runs_module and self.module is not None

    @property
    def clears_grads(self) -> bool:
        """Or fills any tensor with zeros, which may be a gradient."""
        return (
            self.meaning.clears_grads or self.dataflow.zeroes or (self.meaning.sets_grad and self.arguments[-1] is None)
        )

    @cached_property
    def inputs(self) -> list[TensorView]:
        """The tensors whose values it read."""
        if self.dataflow.reads_no_values:
            return []
        given = tensor_views_in(self.arguments)
        return given[:1] if self.dataflow.reads_only_first else given

    @cached_property
    def outputs(self) -> list[TensorView]:
        """The tensors that it returned, and was not given. They may be views of its inputs."""
        given = {each.id for each in self.inputs}
        return [each for each in tensor_views_in(self.result) if each.id not in given] if given or self.is_new else []

    @property
    def is_new(self) -> bool:
        """It makes its result, and does not hand out a tensor that is kept somewhere."""
        return not self.meaning.reads_grad and self.module is None

    @cached_property
    def writes(self) -> list[Write]:
        dataflow, inputs = self.dataflow, self.inputs
        if self.module is not None:
            if not self.meaning.loads_weights:
                return []
            given = next((each for each in self.arguments if isinstance(each, dict)), {})
            return [Write(view, tensor_views_in(given.get(key)), True) for key, view in parameters_in(self.module)]
        if dataflow.writes_all_but_first:
            return [Write(each, inputs[:1], True) for each in inputs[1:]]
        if inputs and dataflow.writes_first:
            return [Write(inputs[0], inputs[1:], dataflow.overwrites)]
        return []


def argument(site: events.Site, arguments: list[events.Value], name: str) -> events.Value:
    known = [each.name for each in site.parameters]
    return arguments[known.index(name) + site.has_receiver] if name in known else None


def parameters_in(view: ModuleView, prefix: str = "") -> Iterator[tuple[str, TensorView]]:
    for path, module in modules_in(view, prefix=prefix):
        yield from ((path + name, each) for name, each in module.parameters.items() if isinstance(each, TensorView))
