"""Loads a checkpoint into a module's twin, and tells which keys went where."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import torch

from sharpcheck.engine.twins.checkpoints import Checkpoint

_MOST_NAMED = 4
_SIMILAR = 0.75


@dataclass(frozen=True)
class Load:
    title: str
    module: torch.nn.Module
    checkpoint: Checkpoint
    skipped: Collection[str]


def load(wanted: Load, strict: bool, written: Callable[[torch.Tensor], None]) -> None:
    """As `load_state_dict`, but an entry at a time, and with nothing written if it is refused."""
    title, module, checkpoint, skipped = wanted.title, wanted.module, wanted.checkpoint, wanted.skipped
    own = module.state_dict(keep_vars=True)
    keys = [key for key in checkpoint if key not in skipped]
    fitting = [key for key in keys if key in own and checkpoint.shapes[key] == own[key].shape]
    # PyTorch judges the keys and the shapes. Copying a tensor to itself does nothing.
    trial = {str(key): checkpoint[key] for key in (own.keys() & keys).difference(fitting)}
    trial = dict.fromkeys(map(str, keys)) | trial | {key: own[key] for key in (*fitting, *own.keys() & set(skipped))}
    try:
        missing, unexpected = module.load_state_dict(trial, strict=False)
    except RuntimeError as error:
        raise RuntimeError(f"{title} does not fit the module: {str(error).partition(chr(10))[2].strip()}") from None
    if strict and (missing or unexpected):
        raise RuntimeError(_mismatch(title, {key: own[key].shape for key in missing}, unexpected, checkpoint))
    with torch.no_grad():
        for key in fitting:
            written(own[key].copy_(checkpoint[key]))


def likely_matches(missing: Mapping[str, Any], ignored: Mapping[str, Any]) -> dict[str, str]:
    """For each of the module's keys, by shape, the checkpoint's that has that shape and is spelled like it."""
    matches: dict[str, str] = {}
    left = {key: _plain(key) for key in ignored}
    # The surest kind of likeness goes first, so that a weaker one cannot take its key.
    for least in (1.0, 0.9, _SIMILAR):
        for key in [each for each in missing if each not in matches]:
            plain = _plain(key)
            scores = {
                other: _likeness(plain, its, least) for other, its in left.items() if ignored[other] == missing[key]
            }
            if scores and scores[best := max(scores, key=scores.__getitem__)] >= least:
                matches[key] = best
                del left[best]
    return matches


def _plain(key: str) -> tuple[str, str]:
    path, _, last = key.lower().rpartition(".")
    last = {"gamma": "weight", "beta": "bias"}.get(last, last)
    return re.sub(r"[._]", "", path), last.replace("_", "")


def _likeness(one: tuple[str, str], other: tuple[str, str], least: float) -> float:
    whole, others = "".join(one), "".join(other)
    if whole == others:
        return 1
    if whole.endswith(others) or others.endswith(whole):
        return 0.9
    # Layers with other numbers are other layers.
    if least > _SIMILAR or one[1] != other[1] or re.findall(r"\d+", whole) != re.findall(r"\d+", others):
        return 0
    return min(0.89, SequenceMatcher(None, one[0], other[0]).ratio())


def _mismatch(title: str, missing: dict[str, Any], unexpected: list[str], checkpoint: Checkpoint) -> str:
    parts = [f"{title} does not fit the module."]
    parts += [f"It lacks {_some(list(missing))}."] * bool(missing)
    parts += [f"The module has no {_some(unexpected)}."] * bool(unexpected)
    shapes = {key: checkpoint.shapes.get(key) for key in unexpected}
    if matches := likely_matches(missing, shapes):
        parts.append("The module's {} is likely its {}.".format(*next(iter(matches.items()))))
    elif nested := [key for key in unexpected if key in checkpoint and _holds_tensors(checkpoint, key)]:
        parts.append(f"A state dict is nested under {nested[0]}, so save that one alone.")
    return " ".join(parts)


def _holds_tensors(checkpoint: Checkpoint, key: str) -> bool:
    entry = checkpoint[key] if checkpoint.shapes[key] is None else None
    return isinstance(entry, Mapping) and any(isinstance(each, torch.Tensor) for each in entry.values())


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:_MOST_NAMED]) + (f" and {len(keys) - _MOST_NAMED} more" if len(keys) > _MOST_NAMED else "")
