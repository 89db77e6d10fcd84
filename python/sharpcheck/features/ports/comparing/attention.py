"""Works out the steps inside `scaled_dot_product_attention`. They only help to place a difference."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch

from sharpcheck.features.ports.records import Array

_MOST_SCORES = 1 << 22


def steps(given: Sequence[Array | None], settings: Mapping[str, Any]) -> Iterator[Array]:
    """`given` has the queries, the keys, the values and any mask."""
    tensors = [torch.tensor(each) for each in given if each is not None]
    if len(tensors) < max(len(given), 3):
        return
    queries, keys, _, *masks = tensors
    if queries.numel() // queries.size(-1) * keys.size(-2) > _MOST_SCORES:
        return
    if settings.get("enable_gqa"):
        keys = keys.repeat_interleave(queries.size(-3) // keys.size(-3), -3)
    scale = settings.get("scale", queries.size(-1) ** -0.5)
    yield (queries * scale).numpy()
    yield (scores := queries @ keys.mT).numpy()
    yield (scores := scores * scale).numpy()
    if settings.get("is_causal") or settings.get("") is True:
        masks = [torch.ones(scores.shape[-2:], dtype=torch.bool).tril()]
    for mask in masks:
        scores = scores + (torch.where(mask, 0.0, -numpy.inf) if mask.dtype is torch.bool else mask)
        yield scores.numpy()
    yield scores.softmax(-1).numpy()
