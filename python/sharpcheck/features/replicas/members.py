"""One declared replica or shard."""

from dataclasses import dataclass

import torch

from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.features.replicas import closeness
from sharpcheck.features.replicas.operations import parameters_in
from sharpcheck.features.replicas.weights import TrackedWeight, WeightTracker
from sharpcheck.model.events import ModuleView, Site, TensorView, modules_in


@dataclass(frozen=True)
class MemberParameter:
    weight: TrackedWeight
    twins: Twins
    last_twin: torch.Tensor
    """The last step is judged when the program may have let go of everything."""

    @property
    def twin(self) -> torch.Tensor:
        return self.twins.tensors.get(self.weight.id, self.last_twin)

    @property
    def placed_at(self) -> Site:
        return notes_of(self.twin).placed_at or self.weight.written_at

    def values(self) -> torch.Tensor:
        return closeness.cpu_copy(self.twin)


class DeclaredMember:
    revision = 0
    """Goes up whenever its buffers have been replaced, as they are in a move."""

    def __init__(self, index: int, view: ModuleView | TensorView, site: Site, weights: WeightTracker) -> None:
        self.index = index
        self.identity = (type(view), view.id)
        self._weights, self._twins = weights, weights.twins
        self.parameters: dict[str, MemberParameter] = {}
        self.buffers: dict[str, torch.Tensor] = {}
        self.prefixes: dict[int, str] = {}
        """The path of each module in its tree, by id."""
        self.numbers: dict[int, int] = {}
        """The place of each among those."""
        self.input_shape: tuple[int, ...] = ()
        self._input_depth: int | None = None
        self.has_run = False
        if isinstance(view, TensorView):
            self.parameters[""] = self._track(view, site)
        else:
            self.refresh(view, site)

    @property
    def devices(self) -> list[torch.device]:
        return list(dict.fromkeys(each.weight.device for each in self.parameters.values()))

    def __str__(self) -> str:
        return "+".join(map(str, self.devices))

    def refresh(self, view: ModuleView, site: Site) -> None:
        """After a call that may have moved or replaced the parts of a module in its tree."""
        prefix = self.prefixes.get(view.id, "")
        for path, module in modules_in(view, prefix=prefix):
            self.prefixes.setdefault(module.id, path)
            self.note_part(path, module, self._twins)
        self.parameters.update({name: self._track(each, site) for name, each in parameters_in(view, prefix)})

    def note_part(self, path: str, module: ModuleView, twins: Twins) -> None:
        if module.id not in self.numbers:
            self.numbers[module.id] = next(reversed(self.numbers.values()), -1) + 1
        for name, buffer in module.buffers.items():
            if isinstance(buffer, TensorView) and buffer.id in twins.tensors:
                twin = twins.tensors[buffer.id]
                self.revision += self.buffers.get(path + name) is not twin
                self.buffers[path + name] = twin

    def note_input(self, module: ModuleView, shape: torch.Size) -> None:
        """The outermost module that is seen to run says most about the batch."""
        depth = self.prefixes[module.id].count(".")
        if self._input_depth is None or depth <= self._input_depth:
            self.input_shape, self._input_depth = tuple(shape), depth

    def _track(self, view: TensorView, site: Site) -> MemberParameter:
        twin = self._twins.tensor(view)
        return MemberParameter(self._weights.register(view, site), self._twins, twin)
