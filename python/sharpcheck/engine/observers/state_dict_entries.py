"""Tells from the order of the calls which uses of a parameter mean a state dict's entry. saved_entries.py checks those.

In TorchSharp an entry is the parameter itself, so no value can tell. A use means:
- the entry, if the program has just read it from a state dict by its name;
- the parameter, if another call has just given it to the program, or it is a field of the program's own module;
- the entry, if only `state_dict()` has ever given it, or the first thing done with it after that is a clone or a write;
- either, in any other case. A gradient that flows through such a use is unchecked.
"""

from collections import Counter

from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins import graph
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model import events


class StateDictEntries(Observer):
    """Parameters are known by the ids of their C# tensors."""

    def __init__(self) -> None:
        self._certain: set[int] = set()
        """Only a state dict has given these."""
        self._possible: dict[int, set[int]] = {}
        """For each entry, those of its state dict that have not been used. Once all have, as by a copy, it is done."""
        self._fresh: set[int] = set()
        """Entries that have not been used, while no module has run."""
        self._untouched: set[int] = set()
        """Entries that no call has been given, even to ask for a shape."""
        self._just_given: Counter[int] = Counter()
        self._just_read: set[int] = set()
        self._suspects: dict[int, tuple[set[int], set[int]]] = {}
        """For each open call, its arguments that may be entries, and those of them that are taken to be."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins = run_state, run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        if not (self._possible or self._certain):
            return True
        ends_something = (self._fresh or self._just_given or self._just_read) and meaning_of(site).is_training
        return not ends_something and not any(each.id in self._possible or each.id in self._certain for each in tensors)

    def before(self, event: events.Event) -> None:
        if type(event) is events.Call:
            self._twins.entry_places = event.site.saved
            if self._possible or self._certain:
                self._begin(event)
        elif type(event) is events.Plumbing and event.site.type == "StateDict":
            self._note_read(*event.arguments)
        elif type(event) is events.Freed:
            self._certain.difference_update(event.tensors)
            self._strike_off(set(event.tensors))

    def after(self, event: events.Event) -> None:
        if type(event) is events.Return and (call := self._run_state.ended):
            made = events.tensor_views_in(event.result)
            suspects, entries = self._suspects.pop(call.id, (set(), set()))
            if meaning_of(call.site).gives_state_dict:
                self._note_state_dict({each.id for each in made if each.requires_grad})
            elif parameters := [each.id for each in made if each.is_parameter]:
                self._note_given(parameters, {each.id for each in events.tensor_views_in(call.arguments)})
            if suspects and (made or meaning_of(call.site).loads_state_dict):
                self._doubt(call.site, suspects - entries, made)
                self._strike_off(suspects)

    def _begin(self, call: events.Call) -> None:
        meaning = meaning_of(call.site)
        # A stored trace that names the uses of an entry leaves no doubt about the parameter's other uses.
        for view in events.tensor_views_in([call.arguments[at] for at in call.site.saved]):
            self._strike_off({view.id})
            self._possible.pop(view.id, None)
        used = Counter(each.id for each in events.tensor_views_in(call.arguments))
        suits_entry = meaning.clones or (meaning.writes_values and call.site.has_receiver and call.modes.grad)
        unexplained = {each for each in used if used[each] > self._just_given[each] and each in self._possible}
        entries = self._certain.intersection(used) | (self._fresh & unexplained if suits_entry else set())
        entries |= {each for each in self._just_read & unexplained if used[each] == 1}
        self._just_read -= unexplained
        suspects = {each for each in unexplained if each in entries or not self._is_own_field(each, call)}
        self._untouched.difference_update(used)
        places = [
            at
            for at, each in enumerate(call.arguments)
            if type(each) is events.TensorView and (each.id in entries or at in call.site.saved)
        ]
        self._twins.entry_places = places
        self._suspects[call.id] = suspects, {call.arguments[at].id for at in places}
        for identity, times in used.items():
            if (left := self._just_given.pop(identity, 0) - times) > 0:
                self._just_given[identity] = left
        if meaning.is_training:
            self._fresh.clear()
            self._just_read.clear()
            self._just_given.clear()

    def _is_own_field(self, identity: int, call: events.Call) -> bool:
        """The program reads one with no call, at any time. So only its first use outside a callback is doubted."""
        twin = self._twins.tensors.get(identity)
        is_field = twin is not None and notes_of(twin).assigned_at is not None
        return is_field and (call.parent is not None or identity not in self._untouched)

    def _note_state_dict(self, entries: set[int]) -> None:
        entries &= self._twins.tensors.keys()
        self._certain |= {each for each in entries if not notes_of(self._twins.tensors[each]).is_given_out}
        self._possible |= dict.fromkeys(entries, entries)
        self._fresh |= entries
        self._untouched |= entries
        self._just_given.clear()

    def _note_read(self, view: events.Value, is_certain: bool) -> None:
        """Also from a state dict that seemed to be done with."""
        if type(view) is events.TensorView and view.requires_grad and view.id in self._twins.tensors:
            self._possible.setdefault(view.id, set()).add(view.id)
            self._untouched.add(view.id)
            self._fresh.add(view.id)
            if is_certain:
                self._just_read.add(view.id)

    def _note_given(self, parameters: list[int], arguments: set[int]) -> None:
        for identity in parameters:
            # An entry that a call gives back is still the entry.
            if (twin := self._twins.tensors.get(identity)) is None or identity in arguments & self._certain:
                continue
            notes_of(twin).is_given_out = True
            self._certain.discard(identity)
            self._fresh.discard(identity)
            if identity in self._possible and identity not in arguments:
                self._just_given[identity] += 1

    def _doubt(self, site: events.Site, doubtful: set[int], made: list[events.TensorView]) -> None:
        known = self._twins.tensors
        tracked = [known[each.id] for each in made if each.id in known and not graph.is_leaf(known[each.id])]
        if doubtful and tracked:
            reason = "it may be given a state dict's entry, which PyTorch would have detached"
            self._run_state.log.list_unchecked(site, reason, essential=False)
            for twin in tracked:
                graph.taint(twin, graph.upstream_of(known[each] for each in doubtful & known.keys()))

    def _strike_off(self, used: set[int]) -> None:
        self._fresh -= used
        for identity in used & self._possible.keys():
            self._possible[identity].discard(identity)
        if any(not self._possible[each] for each in used & self._possible.keys()):
            self._possible = {entry: unused for entry, unused in self._possible.items() if unused}
