"""What the loads at one place have passed over, and whether that is worth a warning. partial_loads.py collects it."""

from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from sharpcheck.engine.checks import wording
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.twins.loads import likely_matches
from sharpcheck.engine.twins.notes import Notes
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code

Shape: TypeAlias = tuple[int, ...]
Fingerprint: TypeAlias = tuple[Shape, tuple[float, ...]]

_SAMPLED = 64
# Older checkpoints of transformers hold these buffers, which a model computes.
_COMPUTED = ("inv_freq", "attn.bias", "masked_bias", "mask", "position_ids")


@dataclass(eq=False)
class Left:
    """A tensor that no load has written."""

    key: str
    shape: Shape
    notes: Notes
    sample: torch.Tensor
    is_learnt: bool
    """False for what a program may well compute, such as a mask."""
    used_at: Site | None = None
    is_set_by_hand: bool = False

    @property
    def is_trained(self) -> bool:
        return self.notes.grad_made is not None


@dataclass(frozen=True)
class Entry:
    """Of a checkpoint. One that is no tensor has no shape."""

    shape: Shape | None
    fingerprints: frozenset[Fingerprint] = frozenset()
    """In each dtype that a module may hold it in."""

    @classmethod
    def of(cls, value: object) -> "Entry":
        if not isinstance(value, torch.Tensor):
            return cls(None)
        sample, dtypes = sample_of(value), (value.dtype, torch.float32, torch.float16, torch.bfloat16)
        return cls(
            tuple(value.shape), frozenset((tuple(value.shape), tuple(sample.to(each).tolist())) for each in dtypes)
        )


@dataclass(eq=False)
class Gaps:
    site: Site
    title: str
    step: int | None
    left: list[Left] = field(default_factory=list)
    ignored: dict[str, Entry] = field(default_factory=dict)
    written: dict[str, Shape] = field(default_factory=dict)
    is_by_hand: bool = False
    """The program copies the entries itself, perhaps changed, so nothing tells which it has ignored."""

    def judge(self, loaded: set[Fingerprint]) -> list[Draft]:
        """`loaded` has what any load has written, which may be a tied weight, or go into another module."""
        spare = {key: each for key, each in self.ignored.items() if key not in self.written}
        unset = {each.key: each.shape for each in self.left if not each.is_set_by_hand}
        matches = likely_matches(unset, {key: each.shape for key, each in spare.items()})
        used = [each for each in self.left if each.used_at]
        if wrong := [each for each in used if each.key in matches or (each.is_learnt and not self._is_new(each))]:
            return self._unloaded(wrong, matches, [] if self.is_by_hand else list(spare))
        # A new head takes the place of the old one, and a weight that is set by hand may be made of any keys.
        if self.is_by_hand or any(each.is_set_by_hand or each.is_trained for each in self.left):
            return []
        keys = [key for key, each in spare.items() if each.shape is not None and not each.fingerprints & loaded]
        return self._ignored([key for key in keys if key not in matches.values() and not key.endswith(_COMPUTED)])

    def _is_new(self, left: Left) -> bool:
        return left.is_trained and bool(self.written)

    def _unloaded(self, wrong: list[Left], matches: dict[str, str], ignored: list[str]) -> list[Draft]:
        site, first = self.site, next((each for each in wrong if each.key in matches), wrong[0])
        saved = [f"likely {matches[each.key]}" if each.key in matches else "not loaded" for each in wrong]
        drafts = [
            Draft(Code.NOT_LOADED, one.key, "as it was made", it, at=site) for one, it in zip(wrong, saved, strict=True)
        ]
        assert first.used_at is not None
        subject = f"loading by {site.title}" if self.is_by_hand else site.title
        drafts[
            0
        ].message = f"{subject} leaves {_first_of(first.key, drafts)} at the initial values, which are then used"
        notes = [f"{first.used_at.title} at {first.used_at.line_from(site)} uses {first.key}."]
        tied = [key for key, shape in self.written.items() if shape == first.shape and ("emb" in key or "wte" in key)]
        if first.key in matches:
            notes.append(f"It is likely {matches[first.key]} in {self.title}.")
        elif tied:
            notes.append(f"It may be tied to {tied[0]}, which a checkpoint then holds only once.")
        drafts[0].notes = (*notes, f"The load ignores {wording.names(ignored)}.") if ignored else tuple(notes)
        return drafts

    def _ignored(self, keys: list[str]) -> list[Draft]:
        drafts = [Draft(Code.IGNORED_KEYS, key, "no such weight", "saved", at=self.site) for key in keys]
        if drafts:
            what = f"{_first_of(keys[0], drafts)} in {self.title}"
            drafts[0].message = f"{self.site.title} ignores {what}, for which the module has no place"
        return drafts


def is_weight(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta and tensor.numel() > 0


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    flat = tensor.detach().flatten()
    return flat[:: len(flat) // _SAMPLED | 1].to("cpu", torch.float64, copy=True)


def fingerprint_of(tensor: torch.Tensor) -> Fingerprint:
    return tuple(tensor.shape), tuple(sample_of(tensor).tolist())


def _first_of(key: str, drafts: list[Draft]) -> str:
    return key + (f" and {len(drafts) - 1} more" if len(drafts) > 1 else "")
