"""Lets native code check a plain call that is like one settled before: at the same site, with the same kinds of values.

`bridge/native/repeating.cpp` makes the twin's call from a recipe and compares the two sides, with no event made. It
uses the public members below. Where anything differs it hands the call back, and every finding is made the usual way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from threading import RLock
from typing import Any

from sharpcheck.engine import plain_call
from sharpcheck.engine.lockstep import Lockstep
from sharpcheck.engine.mapping import overlap
from sharpcheck.engine.mapping.recipes import recipe_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import notes, twin_globals
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model import events

# A site may serve many layers. One whose slices or optional numbers keep changing must not be learnt for ever.
_MOST_RECIPES_OF_A_SITE = 64


class Repeats:
    notes_attribute, place_attribute = notes.ATTRIBUTE, notes.PLACE_ATTRIBUTE
    is_same_value = staticmethod(plain_call.is_same_value)

    def __init__(
        self,
        native: Any,
        decode: Callable[[int, int], tuple[events.Event, ...]],
        lockstep: Lockstep,
        busy: RLock,
    ) -> None:
        """`busy` is held while the run's state is changed."""
        self._native, self._decode, self.lockstep, self.busy = native, decode, lockstep, busy
        self._recipes: Counter[events.Site] = Counter()
        lockstep.on_settled = self._learn
        native.repeat_for(self)

    def admit(self, site: events.Site, given: list[events.TensorView]) -> tuple[list[int], bool] | None:
        """If the call may be repeated: the addresses of the generators, and whether it may draw from a GPU's."""
        lockstep = self.lockstep
        with self.busy:
            if not (lockstep.twin_globals.is_shared() and lockstep.plain_calls.can_be_missed(site, given)):
                return None
            if given and lockstep.steps.may_be_update(site, given[0]):
                return None
            return lockstep.twin_globals.generator_addresses, lockstep.streams.are_all_seeded

    def forget(self, freed: tuple[list[int], list[int]]) -> None:
        with self.busy:
            self.lockstep.handle(events.Freed(*freed, []))

    def take_over(self, address: int, modes: int, result: Any) -> None:
        """The call whose words are at this address is not settled, and its twin has given this result."""
        lockstep = self.lockstep
        with self.busy:
            *earlier, call = self._decode(address, modes)
            assert isinstance(call, events.Call)
            for event in earlier:
                lockstep.handle(event)
            invocation = Invocation(call, lockstep.twins, lockstep.twin_globals)
            now, before, after = lockstep.twin_globals.positions(), self._wound(False), self._wound(True)
            twin_globals.rewind(now, after)
            rule = lockstep.plain_calls.rule_at(call.site)
            lockstep.begin_plain(call, TwinCall.finished(rule, invocation, result, before, after))

    def _wound(self, to_after: bool) -> twin_globals.Positions:
        self._native.wind_generators(to_after)
        return self.lockstep.twin_globals.positions()

    def _learn(self, call: TwinCall) -> None:
        site = call.invocation.site
        if self._native.lacks_recipe() and self._recipes[site] < _MOST_RECIPES_OF_A_SITE:
            # Native code makes the two sides' calls one after the other.
            if call.is_deferred or (not call.is_short and overlap.can_overlap(call.rule, call.invocation)):
                return
            self._recipes[site] += 1
            self._native.add_recipe(site, recipe_of(call.rule, call.invocation))
