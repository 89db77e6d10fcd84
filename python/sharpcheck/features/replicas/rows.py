"""Gathered rows must be the rows that the whole table has for the same ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import torch

from sharpcheck.engine.checks import values
from sharpcheck.features.replicas import closeness


@dataclass(frozen=True)
class WrongRow:
    position: int
    id: int
    has: torch.Tensor
    should: torch.Tensor
    what: str
    """What it has in place of its row."""


@dataclass(frozen=True)
class Table:
    shards: Sequence[torch.Tensor]
    dim: int
    is_interleaved: bool = False
    """The rows are dealt out in turn, so that shard `id % n` has each."""

    @property
    def length(self) -> int:
        return len(self.shards[0]) if self.dim else sum(map(len, self.shards))

    @property
    def width(self) -> int:
        return sum(each.size(1) for each in self.shards) if self.dim else self.shards[0].size(1)

    @property
    def can_interleave(self) -> bool:
        count = len(self.shards)
        return not self.dim and all(
            len(each) == len(range(at, self.length, count)) for at, each in enumerate(self.shards)
        )

    def place_of(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The shard that has each id, and its row there."""
        if self.is_interleaved:
            return ids % len(self.shards), ids // len(self.shards)
        starts = torch.tensor([0, *map(len, self.shards[:-1])], device="cpu").cumsum(0)
        owners = torch.bucketize(ids, starts[1:], right=True)
        return owners, ids - starts[owners]

    def rows(self, ids: torch.Tensor) -> torch.Tensor:
        """Zeros for an id that it does not have, which is a way to pad."""
        is_valid = (ids >= 0) & (ids < self.length)
        ids = ids * is_valid
        if self.dim:
            return torch.cat([_looked_up(each, ids) for each in self.shards], -1) * is_valid.unsqueeze(-1)
        owners, local = self.place_of(ids)
        parts = (
            _looked_up(each, local * (owners == at)) * (owners == at).unsqueeze(-1)
            for at, each in enumerate(self.shards)
            if len(each)
        )
        return torch.stack(list(parts)).sum(0) * is_valid.unsqueeze(-1)

    def fits(self, ids: torch.Tensor, rows: torch.Tensor) -> bool:
        """There is a row for each id, or for each bag of them."""
        count = rows.numel() // self.width
        is_pooled = ids.dim() > 1 and ids.shape[:-1].numel() == count
        return rows.shape[-1:] == (self.width,) and (ids.numel() == count or is_pooled)

    def wrong_row(self, ids: torch.Tensor, rows: torch.Tensor) -> WrongRow | None:
        """The first, for ids that fit. The rows may be in the order of the transposed ids."""
        turned = [ids.permute(each) for each in permutations(range(ids.dim()))] if 1 < ids.dim() < 4 else []
        found = [
            self._wrong_row(each, rows) for each in (ids, *(one for one in turned[1:] if one.shape == rows.shape[:-1]))
        ]
        return found[0] if all(found) else None

    def _wrong_row(self, ids: torch.Tensor, gathered: torch.Tensor) -> WrongRow | None:
        rows = closeness.cpu_copy(gathered).reshape(-1, self.width)
        bags = ids.reshape(len(rows), -1)
        expected, rounding = self.rows(bags).sum(1), bags.size(1) * max(values.rounding_of(gathered.dtype), 1e-5)
        # A row may be scaled, as by the root of its width or by a sample's weight.
        factors = ((rows * expected).sum(1) / expected.square().sum(1)).nan_to_num(1, 1, 1)
        errors = (rows - factors.unsqueeze(1) * expected).abs().amax(1)
        is_other = (errors > rounding * rows.abs().amax(1)) | (factors < 0)
        is_other |= expected.isfinite().all(1) & ~rows.isfinite().all(1)
        is_missing = factors == 0
        if self._is_padding(bags[is_missing].unique()):
            is_missing = torch.zeros_like(is_missing)
        is_wrong = is_other | is_missing
        is_averaged = bags.size(1) == 1 and closeness.within(
            factors * len(self.shards), torch.ones_like(factors), rounding
        )
        if not is_wrong.any() and not (is_averaged and len(self.shards) > 1):
            return None
        at = int(is_wrong.int().argmax())
        what = self._describe(rows[at], expected[at], rounding) if is_wrong.any() else "the mean of the shards' results"
        return WrongRow(at, int(bags[at, 0]), rows[at], expected[at], what)

    def _is_padding(self, ids: torch.Tensor) -> bool:
        """One id may be given zeros, unless it is where two shards meet."""
        if len(ids) != 1 or self.dim or int(ids) in (0, self.length - 1):
            return len(ids) <= 1
        owners, _ = self.place_of(ids + torch.tensor([-1, 1], device="cpu"))
        return self.is_interleaved or bool(owners[0] == owners[1])

    def _describe(self, row: torch.Tensor, expected: torch.Tensor, rounding: float) -> str:
        if not row.any():
            return "zeros"
        table, allowed = self.rows(torch.arange(self.length, device="cpu")), rounding * values.largest(row)
        for wanted, text in ((row, "row {}"), (row - expected, "the sum of its own row and row {}")):
            errors = (table - wanted).abs().amax(1)
            if errors.min() <= allowed:
                return text.format(int(errors.argmin()))
        return "values that are no row of the table"


def _looked_up(shard: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return closeness.cpu_copy(shard.detach()[ids.to(shard.device)])
