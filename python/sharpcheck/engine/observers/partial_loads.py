"""Follows the weights that a load has left as they were made, to see whether they are used. load_gaps.py judges them.

Both sides do the same there, so no comparison can tell. A load may be partial on purpose, which only the rest of the
run shows: another load fills the gap, the program sets the weight itself, or it trains a new head.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

import torch

from sharpcheck.engine.mapping.meanings import is_pybridge, meaning_of
from sharpcheck.engine.observers.load_gaps import Entry, Fingerprint, Gaps, Left, fingerprint_of, is_weight, sample_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.loads import Load
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.python_files import title
from sharpcheck.engine.twins.registration import ProgramModule
from sharpcheck.model import events

_SET = "set on purpose"
_LEFT = "left by a load"
# More than a cast to half precision changes.
_CHANGE = 0.01
# A target network is loaded for ever.
_MOST_LOADS_OF_A_PLACE = 64


class PartialLoads(Observer):
    def __init__(self) -> None:
        self._gaps: dict[events.Site, Gaps] = {}
        self._loads: Counter[events.Site] = Counter()
        self._loaded: set[Fingerprint] = set()
        self._unused: set[Left] = set()
        self._viewed: dict[int, torch.Tensor] = {}
        """By storage, those of which the program has taken a view. That is a use, unless it then writes there."""
        self._read: tuple[str, dict[str, Entry]] | None = None
        """What the program has read into dictionaries, until it next runs a module."""
        self._copied: dict[int, events.Site] = {}
        """The storages that it has filled since."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins = run_state, run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        meaning = meaning_of(site)
        if meaning.runs_module:
            return not (self._unused or self._read)
        if tensors and (meaning.may_write or meaning.copies_values):
            if self._read or tensors[0].storage in self._viewed:
                return False
            if meaning.copies_values and tensors[0].is_parameter:
                return _SET in notes_of(self._twins.tensors[tensors[0].id]).last_seen
        return not (self._unused and any(map(self._left_in, self._twins_of(tensors))))

    def before(self, event: events.Event) -> None:
        if type(event) is not events.Call or not event.arguments:
            return
        meaning, first = meaning_of(event.site), event.arguments[0]
        if meaning.copies_values or meaning.writes_values or meaning.sets_elements:
            self._note_write(event)
        elif isinstance(first, events.ModuleView):
            if self._copied and (meaning.runs_module or meaning.moves_tensor or meaning.sets_training_mode):
                self._note_load_by_hand(first)
            if meaning.runs_module:
                self._read, self._copied = None, {}
                self._note_uses(event.site, list(_used_by(self._twins.objects.get(first.id))) if self._unused else [])

    def after(self, event: events.Event) -> None:
        if self._twins.last_load is not None and self._run_state.last_site is not None:
            load, self._twins.last_load = self._twins.last_load, None
            self._note_load(self._run_state.last_site, load)
        elif type(event) is events.Return and (call := self._run_state.ended):
            meaning = meaning_of(call.site)
            if event.content and is_pybridge(call.site) and isinstance(event.result, dict):
                self._read = title(event.content), (self._read[1] if self._read else {}) | dict(_entries(event.result))
            elif self._unused and not (meaning.may_write or meaning.ignores_values):
                self._note_op(call.site, event)

    def finish(self, ending: events.Ending) -> None:
        log, last_step = self._run_state.log, self._run_state.log.step
        for gaps in self._gaps.values():
            log.step = gaps.step
            if drafts := gaps.judge(self._loaded):
                log.report(drafts)
        log.step = last_step

    def _twins_of(self, views: list[events.TensorView]) -> list[torch.Tensor]:
        return [self._twins.tensors[view.id] for view in views if view.id in self._twins.tensors]

    def _left_in(self, twin: torch.Tensor) -> Left | None:
        left: Left | None = notes_of(twin).last_seen.get(_LEFT)
        return left if left in self._unused else None

    def _note_set(self, twin: torch.Tensor, by_hand: bool) -> None:
        notes_of(twin).last_seen[_SET] = True
        if left := self._left_in(twin):
            left.is_set_by_hand = by_hand
            self._unused.remove(left)

    def _note_write(self, call: events.Call) -> None:
        """A module's setter is given the tensor that it is to hold. Any other call writes to its first one."""
        given, copies = events.tensor_views_in(call.arguments), meaning_of(call.site).copies_values
        for twin in self._twins_of(given[:1]) if copies else ():
            self._note_set(twin, by_hand=True)
        if given and self._read and (copies or len(given) > 1):
            self._copied[given[0].storage] = call.site
        if given and (viewed := self._viewed.pop(given[0].storage, None)) is not None:
            left: Left = notes_of(viewed).last_seen[_LEFT]
            if not left.is_trained:
                left.used_at, left.is_set_by_hand = None, True

    def _note_op(self, site: events.Site, event: events.Return) -> None:
        made = {each.storage for each in events.tensor_views_in(event.result)}
        for view in events.tensor_views_in(event.arguments) if made else ():
            if (twin := self._twins.tensors.get(view.id)) is not None and self._left_in(twin):
                self._viewed |= {view.storage: twin} if view.storage in made else {}
                self._note_uses(site, [twin])

    def _note_uses(self, site: events.Site, twins: list[torch.Tensor]) -> None:
        for twin in twins:
            if (left := self._left_in(twin)) is None:
                continue
            if twin.shape == left.shape and torch.allclose(sample_of(twin), left.sample, _CHANGE, 1e-6, equal_nan=True):
                left.used_at = site
                self._unused.remove(left)
            else:
                self._note_set(twin, by_hand=True)

    def _note_load(self, site: events.Site, load: Load) -> None:
        self._loads[site] += 1
        own, checkpoint = load.module.state_dict(keep_vars=True), load.checkpoint
        written = [key for key in own if key in checkpoint and key not in load.skipped]
        for key in written:
            self._note_set(own[key], by_hand=False)
        if self._loads[site] > _MOST_LOADS_OF_A_PLACE:
            return
        self._loaded.update(fingerprint_of(own[key]) for key in written if is_weight(own[key]))
        if len(written) < max(len(own), len(checkpoint)):
            gaps = self._note_gaps(site, load.title, own, written)
            for key in (key for key in checkpoint if key not in own and key not in load.skipped):
                entry = checkpoint[key]
                if not isinstance(entry, torch.Tensor) or is_weight(entry):
                    gaps.ignored[str(key)] = Entry.of(entry)

    def _note_load_by_hand(self, root: events.ModuleView) -> None:
        twin = self._twins.objects.get(root.id)
        parts = ((prefix, each.parameters | each.buffers) for prefix, each in events.modules_in(root))
        storages = {prefix + name: getattr(view, "storage", 0) for prefix, held in parts for name, view in held.items()}
        sites = {key: self._copied[storage] for key, storage in storages.items() if storage in self._copied}
        if twin is None or self._read is None or not sites:
            return
        self._copied = {storage: site for storage, site in self._copied.items() if storage not in storages.values()}
        own, (name, entries) = twin.state_dict(keep_vars=True), self._read
        saved = {each for entry in entries.values() for each in entry.fingerprints}
        weights = {key: fingerprint_of(each) for key, each in own.items() if is_weight(each)}
        # It may also have made a parameter of an entry.
        written = [key for key in weights if key in sites or weights[key] in saved]
        for key in written:
            self._note_set(own[key], by_hand=True)
            self._loaded.add(weights[key])
        gaps = self._note_gaps(next(iter(sites.values())), name, own, written)
        gaps.ignored, gaps.is_by_hand = entries, True

    def _note_gaps(self, site: events.Site, name: str, own: dict[str, torch.Tensor], written: list[str]) -> Gaps:
        gaps = self._gaps.setdefault(site, Gaps(site, name, self._run_state.log.step))
        gaps.written |= {key: tuple(own[key].shape) for key in written}
        is_frozen = not any(each.requires_grad for each in own.values())
        for key, twin in own.items():
            notes = notes_of(twin)
            if is_weight(twin) and not ({_SET, _LEFT} & notes.last_seen.keys() or notes.grad_made):
                is_learnt = twin.requires_grad or (is_frozen and isinstance(twin, torch.nn.Parameter))
                is_learnt |= key.endswith(("running_mean", "running_var"))
                left = notes.last_seen[_LEFT] = Left(key, tuple(twin.shape), notes, sample_of(twin), is_learnt)
                gaps.left.append(left)
                self._unused.add(left)
        return gaps


def _entries(state: Mapping[object, object]) -> Iterator[tuple[str, Entry]]:
    """Also of a state dict that is nested in it."""
    for key, value in state.items():
        if isinstance(value, Mapping):
            yield from _entries(value)
        elif isinstance(value, events.TensorView) and is_weight(value.data):
            yield str(key), Entry.of(value.data)


def _used_by(module: torch.nn.Module | None) -> Iterator[torch.Tensor]:
    """By the layers that run with no events. The program's own modules show what they use."""
    if module is None or isinstance(module, ProgramModule):
        return
    yield from module.parameters(recurse=False)
    # In training, a norm does not read its running statistics.
    if not module.training:
        yield from module.buffers(recurse=False)
    for child in module.children():
        yield from _used_by(child)
