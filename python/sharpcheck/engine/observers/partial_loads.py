"""Warns of weights that a load has left as they were made and that are then used, and of keys that it has ignored.

Both sides do the same there, so no comparison can tell. A load may be partial on purpose, which only the rest of the
run shows: another load fills the gap, the program sets the weight itself, or it trains a new head.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from sharpcheck.engine.checks import wording
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.loads import Load, likely_matches
from sharpcheck.engine.twins.notes import Notes, notes_of
from sharpcheck.engine.twins.registration import ProgramModule
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_SET = "set on purpose"
_LEFT = "left by a load"
_SAMPLED = 64
# More than a cast to half precision changes.
_CHANGE = 0.01


@dataclass(eq=False)
class _Left:
    """A tensor that no load has written."""

    key: str
    shape: tuple[int, ...]
    notes: Notes
    sample: torch.Tensor
    is_learnt: bool
    """False for what a program may well compute, such as a mask."""
    used_at: events.Site | None = None
    is_set_by_hand: bool = False

    @property
    def is_trained(self) -> bool:
        return self.notes.grad_made is not None


@dataclass(eq=False)
class _Gaps:
    """What the loads of one checkpoint at one place have passed over."""

    title: str
    step: int | None
    left: list[_Left] = field(default_factory=list)
    ignored: dict[str, tuple[int, ...] | None] = field(default_factory=dict)
    has_written: bool = False


class PartialLoads(Observer):
    def __init__(self) -> None:
        self._gaps: dict[events.Site, _Gaps] = {}
        self._unused: set[_Left] = set()
        self._taken: dict[str, set[str]] = {}
        """For each checkpoint, the keys that any load has used."""

    def start(self, run_state: RunState) -> None:
        self._run_state, self._twins = run_state, run_state.twins

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        if meaning_of(site).copies_values and tensors and tensors[0].is_parameter:
            return _SET in notes_of(self._twins.tensors[tensors[0].id]).last_seen
        return not self._unused or not (
            meaning_of(site).runs_module or any(map(self._left_in, self._twins_of(tensors)))
        )

    def before(self, event: events.Event) -> None:
        if type(event) is not events.Call or not event.arguments:
            return
        meaning, first = meaning_of(event.site), event.arguments[0]
        if meaning.copies_values:
            for twin in self._twins_of(
                events.tensor_views_in(event.arguments[isinstance(first, events.ModuleView) :][:1])
            ):
                self._note_set(twin, by_hand=True)
        elif self._unused and meaning.runs_module and isinstance(first, events.ModuleView):
            self._note_uses(event.site, list(_used_by(self._twins.objects.get(first.id))))

    def after(self, event: events.Event) -> None:
        if self._twins.last_load is not None and self._run_state.last_site is not None:
            load, self._twins.last_load = self._twins.last_load, None
            self._note_load(self._run_state.last_site, load)
        elif self._unused and type(event) is events.Return and (call := self._run_state.ended):
            # A view or a copy of a weight is often made on the way to setting it.
            given = events.tensor_views_in(event.arguments)
            made = {each.storage for each in events.tensor_views_in(event.result)}
            if made and not (meaning_of(call.site).may_write or meaning_of(call.site).ignores_values):
                is_transposed = meaning_of(call.site).transposes
                self._note_uses(
                    call.site, self._twins_of([each for each in given if is_transposed or each.storage not in made])
                )

    def finish(self, ending: events.Ending) -> None:
        log, last_step = self._run_state.log, self._run_state.log.step
        for site, gaps in self._gaps.items():
            log.step = gaps.step
            self._judge(site, gaps)
        log.step = last_step

    def _twins_of(self, views: list[events.TensorView]) -> list[torch.Tensor]:
        return [self._twins.tensors[view.id] for view in views if view.id in self._twins.tensors]

    def _left_in(self, twin: torch.Tensor) -> _Left | None:
        left: _Left | None = notes_of(twin).last_seen.get(_LEFT)
        return left if left in self._unused else None

    def _note_set(self, twin: torch.Tensor, by_hand: bool) -> None:
        notes_of(twin).last_seen[_SET] = True
        if left := self._left_in(twin):
            left.is_set_by_hand = by_hand
            self._unused.remove(left)

    def _note_uses(self, site: events.Site, twins: list[torch.Tensor]) -> None:
        for twin in twins:
            if (left := self._left_in(twin)) is None:
                continue
            if twin.shape == left.shape and torch.allclose(_sample(twin), left.sample, _CHANGE, 1e-6, equal_nan=True):
                left.used_at = site
                self._unused.remove(left)
            else:
                self._note_set(twin, by_hand=True)

    def _note_load(self, site: events.Site, load: Load) -> None:
        own, checkpoint = load.module.state_dict(keep_vars=True), load.checkpoint
        written = [key for key in own if key in checkpoint and key not in load.skipped]
        for key in written:
            self._note_set(own[key], by_hand=False)
        if self._gaps or len(written) < max(len(own), len(checkpoint)):
            self._taken.setdefault(load.title, set()).update(written)
        if len(written) == len(own) == len(checkpoint):
            return
        gaps = self._gaps.setdefault(site, _Gaps(load.title, self._run_state.log.step))
        gaps.has_written |= bool(written)
        for key, twin in own.items():
            notes = notes_of(twin)
            if _is_weight(twin) and not ({_SET, _LEFT} & notes.last_seen.keys() or notes.grad_made):
                is_learnt = key.endswith(("running_mean", "running_var")) or twin.requires_grad
                left = notes.last_seen[_LEFT] = _Left(key, tuple(twin.shape), notes, _sample(twin), is_learnt)
                gaps.left.append(left)
                self._unused.add(left)
        for key, shape in checkpoint.shapes.items():
            if key not in own and key not in load.skipped and key not in gaps.ignored:
                entry = checkpoint[key]
                # A tied weight is saved under each of its names.
                if shape is None or (_is_weight(entry) and not any(_is_copy(entry, own[each]) for each in written)):
                    gaps.ignored[str(key)] = shape

    def _judge(self, site: events.Site, gaps: _Gaps) -> None:
        ignored = {key: shape for key, shape in gaps.ignored.items() if key not in self._taken[gaps.title]}
        used = [each for each in gaps.left if each.used_at]
        matches = likely_matches({each.key: each.shape for each in gaps.left if not each.is_set_by_hand}, ignored)
        wrong = [
            each
            for each in used
            if each.key in matches or (each.is_learnt and not (each.is_trained and gaps.has_written))
        ]
        if wrong:
            self._run_state.log.report(_unloaded(site, gaps, wrong, matches, list(ignored)))
        # A new head takes the place of the old one, and a weight that is set by hand may be made of any keys.
        elif not any(each.is_set_by_hand or each.is_trained for each in gaps.left):
            keys = [key for key, shape in ignored.items() if shape is not None and key not in matches.values()]
            if keys := [key for key in keys if not key.endswith(_COMPUTED)]:
                self._run_state.log.report(_ignored(site, gaps.title, keys))


# Older checkpoints of transformers hold these buffers, which a model computes.
_COMPUTED = ("inv_freq", "attn.bias", "masked_bias", "mask", "position_ids")


def _unloaded(
    site: events.Site, gaps: _Gaps, wrong: list[_Left], matches: dict[str, str], ignored: list[str]
) -> list[Draft]:
    drafts = [
        Draft(
            Code.NOT_LOADED,
            each.key,
            "as it was made",
            f"likely {matches[each.key]}" if each.key in matches else "not loaded",
            at=site,
        )
        for each in wrong
    ]
    first = next((each for each in wrong if each.key in matches), wrong[0])
    assert first.used_at is not None
    others = f" and {len(wrong) - 1} more" if len(wrong) > 1 else ""
    drafts[0].message = f"{site.title} leaves {first.key}{others} at the initial values, which are then used"
    drafts[0].notes = (f"{first.used_at.title} at {first.used_at.line_from(site)} uses {first.key}.",)
    if first.key in matches:
        drafts[0].notes += (f"It is likely {matches[first.key]} in {gaps.title}.",)
    if ignored:
        drafts[0].notes += (f"The load ignores {wording.names(ignored)}.",)
    return drafts


def _ignored(site: events.Site, title: str, keys: list[str]) -> list[Draft]:
    drafts = [Draft(Code.IGNORED_KEYS, key, "no such weight", "saved", at=site) for key in keys]
    others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    drafts[0].message = f"{site.title} ignores {keys[0]}{others} in {title}, for which the module has no place"
    return drafts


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


def _is_weight(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta and tensor.numel() > 0


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().flatten()
    return flat[:: max(1, len(flat) // _SAMPLED)].to("cpu", torch.float64, copy=True)


def _is_copy(entry: torch.Tensor, loaded: torch.Tensor) -> bool:
    is_alike = entry.dim() > 1 and entry.shape == loaded.shape and _is_weight(loaded)
    return is_alike and torch.equal(_sample(entry.to(loaded.dtype)), _sample(loaded))
