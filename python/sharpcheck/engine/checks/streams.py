"""Compares where the two sides leave the random generators."""

from typing import Any

import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft, Topic
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins.twin_globals import TwinGlobals, same_positions, same_state
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code


class Streams:
    """The default generators are shared, so after each call both sides go on from where C# left them."""

    def __init__(self, twin_globals: TwinGlobals) -> None:
        self._twin_globals = twin_globals
        self._unseeded: dict[torch.Generator, tuple[Site, torch.Tensor]] = {}
        """The generators that a call seeded in PyTorch alone. That matters only if the program draws from them."""

    @property
    def are_all_seeded(self) -> bool:
        return not self._unseeded

    def are_in_step(self, call: TwinCall) -> bool:
        """Whether `check` would have nothing to say, for a call that does not seed."""
        now, pytorch = self._twin_globals.positions(), call.positions_after
        return now is pytorch is call.positions_before or (
            not (self._unseeded and self._drew_unseeded(call)) and same_positions(pytorch, now)
        )

    def check(self, comparison: Comparison, call: TwinCall) -> bool:
        """Whether the latest stretch of the call left the default generators in the same places on both sides."""
        if call.rule.effect is not Effect.SEED and self.are_in_step(call):
            return True
        all_same = True
        for generator, pytorch in call.positions_after.items():
            same = torch.equal(pytorch, generator.get_state())
            moved = not torch.equal(pytorch, call.positions_before[generator])
            if call.rule.effect is Effect.SEED and generator.device.type != "cpu":
                self._note_seeding(comparison.site, generator, pytorch, same, moved)
            elif not same:
                comparison.add(_draft(generator, "at one position", "at another"))
                all_same = False
            elif moved and generator in self._unseeded:
                site, _ = self._unseeded.pop(generator)
                comparison.add(_draft(generator, "not seeded", "seeded", cause=site, topic=Topic.SEEDING))
        return all_same

    def check_own(self, comparison: Comparison, state: torch.Tensor, twin: object) -> None:
        """For a generator that the program has made."""
        if not isinstance(twin, torch.Generator) or self._twin_globals.is_default(twin):
            return
        if not torch.equal(state, twin.get_state()):
            comparison.add(_draft(twin, "at one position", "at another"))
            # TorchSharp makes a CPU generator whatever device it is asked for, and a GPU's cannot take that state.
            if state.shape == twin.get_state().shape:
                twin.set_state(state.clone())

    def _drew_unseeded(self, call: TwinCall) -> bool:
        before, after = call.positions_before, call.positions_after
        return any(not same_state(before[each], after[each]) for each in self._unseeded if each in before)

    def _note_seeding(
        self, site: Site, generator: torch.Generator, pytorch: torch.Tensor, same: bool, moved: bool
    ) -> None:
        if not same:
            self._unseeded[generator] = (site, pytorch)
        elif generator in self._unseeded and (moved or torch.equal(self._unseeded[generator][1], pytorch)):
            del self._unseeded[generator]


def _draft(generator: torch.Generator, csharp: str, pytorch: str, **details: Any) -> Draft:
    device = generator.device
    return Draft(Code.RANDOM_STREAM, f"the generator of {device}", csharp, pytorch, device=device, **details)
