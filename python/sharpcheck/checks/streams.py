"""Compares where the two sides leave the random generators."""

import torch

from sharpcheck.checks.comparison import Comparison, Mismatch
from sharpcheck.events import Site
from sharpcheck.findings import Code
from sharpcheck.replay.ambient import Ambient
from sharpcheck.replay.mapping import Effect
from sharpcheck.replay.twin_call import TwinCall


class Streams:
    """The default generators are shared, so after each call both sides go on from where C# left them."""

    def __init__(self, ambient: Ambient) -> None:
        self._ambient = ambient
        self._unseeded: dict[torch.Generator, tuple[Site, torch.Tensor]] = {}
        """The generators that a call seeded in PyTorch alone. That matters only if the program draws from them."""

    def check(self, comparison: Comparison, call: TwinCall) -> bool:
        """Whether the latest stretch of the call left the default generators in the same places on both sides."""
        all_same = True
        for generator, pytorch in call.positions_after.items():
            same = torch.equal(pytorch, generator.get_state())
            moved = not torch.equal(pytorch, call.positions_before[generator])
            if call.rule.effect is Effect.SEED and generator.device.type != "cpu":
                self._note_seeding(comparison.site, generator, pytorch, same, moved)
            elif not same:
                comparison.add(_parted(generator))
                all_same = False
            elif moved and generator in self._unseeded:
                site, _ = self._unseeded.pop(generator)
                comparison.add(Mismatch(Code.RANDOM_STREAM, _name(generator), "not seeded", "seeded", cause=site))
        return all_same

    def check_own(self, comparison: Comparison, state: torch.Tensor, twin: object) -> None:
        """For a generator that the program has made."""
        if not isinstance(twin, torch.Generator) or self._ambient.is_default(twin):
            return
        if not torch.equal(state, twin.get_state()):
            comparison.add(_parted(twin))
            # TorchSharp makes a CPU generator whatever device it is asked for, and a GPU's cannot take that state.
            if state.shape == twin.get_state().shape:
                twin.set_state(state.clone())

    def _note_seeding(
        self, site: Site, generator: torch.Generator, pytorch: torch.Tensor, same: bool, moved: bool
    ) -> None:
        if not same:
            self._unseeded[generator] = (site, pytorch)
        elif generator in self._unseeded and (moved or torch.equal(self._unseeded[generator][1], pytorch)):
            del self._unseeded[generator]


def _name(generator: torch.Generator) -> str:
    return f"the generator of {generator.device}"


def _parted(generator: torch.Generator) -> Mismatch:
    return Mismatch(Code.RANDOM_STREAM, _name(generator), "at one position", "at another")
