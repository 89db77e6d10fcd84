"""The twins of TorchVision's transforms and models. torchvision is optional, and slow to import."""

import copy
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, TypeAlias

import torch

from sharpcheck.engine.twins.errors import Unmapped

Draw: TypeAlias = dict[str, float]
"""What one call of a random transform has chosen, by name."""
Steps: TypeAlias = list[Any]
"""What the host has seen it do: the name and arguments of each inner call, or the positions of a container's parts."""


@cache
def torchvision(path: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            import torchvision as library
    # A build for another torch fails to register its operators.
    except (ImportError, RuntimeError, OSError) as error:
        cause = "is not installed" if isinstance(error, ModuleNotFoundError) else f"does not load ({error})"
        raise Unmapped(f"torchvision {cause}: install the one for this PyTorch, or sharpcheck[vision]") from error
    try:
        return attrgetter(path)(library)
    except AttributeError as error:
        raise Unmapped(f"this torchvision has no {path}") from error


@contextmanager
def own_draws(seed: int = 0) -> Iterator[None]:
    """torchvision draws on the CPU, with torch and with `random`. The program's generator is left as it was."""
    states = torch.get_rng_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])


@dataclass(eq=False)
class Transform:
    """One that draws nothing, or draws as torchvision's does, so that the twin goes first."""

    function: Any
    calls_back: bool = False


@dataclass(eq=False)
class Drawing:
    """One whose twin goes second, and is given the program's draws. checks/vision_draws.py judges those."""

    function: Any
    generator: torch.Generator | None = None

    def apply(self, image: torch.Tensor, steps: Steps) -> Any:
        """torchvision takes no generator, so the default one stands in for it."""
        assert self.generator is not None
        with own_draws():
            torch.set_rng_state(self.generator.get_state())
            return self.function(image)

    def drawn(self, image: torch.Tensor, steps: Steps) -> Draw:
        return {}

    def draw(self, image: torch.Tensor) -> Draw:
        """As torchvision would."""
        return {}


class _Drawn(Exception):
    """Ends a transform's call once it has drawn."""


@dataclass(eq=False, kw_only=True)
class Parameterised(Drawing):
    """torchvision's class makes all its choices in `get_params`, but for whether it is applied at all."""

    read: Callable[[Any, dict[str, list[Any]]], Any]
    """From the transform and the inner calls by name, what `get_params` would return. None if it is not applied."""
    describe: Callable[..., Draw]

    def apply(self, image: torch.Tensor, steps: Steps) -> Any:
        chosen, steered = self._chosen(steps), copy.copy(self.function)
        vars(steered).update(get_params=lambda *_: chosen, p=float(chosen is not None))
        with own_draws():
            return steered(image)

    def drawn(self, image: torch.Tensor, steps: Steps) -> Draw:
        return self.describe(self._chosen(steps))

    def draw(self, image: torch.Tensor) -> Draw:
        def get_params(*arguments: Any) -> None:
            raise _Drawn(self.function.get_params(*arguments))

        watched = copy.copy(self.function)
        vars(watched)["get_params"] = get_params
        try:
            watched(image)
        except _Drawn as drawn:
            return self.describe(drawn.args[0])
        return self.describe(None)

    def _chosen(self, steps: Steps) -> Any:
        try:
            return self.read(self.function, dict(steps))
        except (KeyError, ValueError) as error:
            raise Unmapped("what this version of TorchVision draws for it could not be read") from error


@dataclass(frozen=True)
class Part:
    """Stands for one of a container's transforms, each of which is compared in a call of its own."""

    position: int

    def __call__(self, applied: list[int]) -> list[int]:
        return [*applied, self.position]


class Container(Drawing):
    """Its function is torchvision's container, filled with `Part`s."""

    def drawn(self, image: torch.Tensor, steps: Steps) -> Draw:
        return {"the number of transforms applied": len(steps)} | {
            f"the index of the transform in step {at + 1}": position for at, position in enumerate(steps)
        }

    def draw(self, image: torch.Tensor) -> Draw:
        return self.drawn(image, self.function([]))


@dataclass(eq=False)
class Counterpart:
    """torchvision's module for one of TorchVision's. It has no memory, and is run on the tensors of the twin."""

    build: Callable[[], torch.nn.Module]
    is_loaded: bool
    """The program's has taken its weights from a file."""
    module: torch.nn.Module = field(init=False)
    layers: str = ""
    """The twin's repr() when it was made, which shows the settings of its layers."""
    starts: dict[str, torch.Tensor] = field(default_factory=dict)
    """Until its first call, the first few values that each parameter was made with."""

    def __post_init__(self) -> None:
        with own_draws(), torch.device("meta"):
            self.module = self.build()


class ProgramsLayer(torch.nn.Module):
    """Holds the place, in a counterpart, of a layer that the program's delegate has made."""

    weight = None
