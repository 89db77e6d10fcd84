"""Checks which samples a DataLoader puts in each batch. The twin takes them from C#, so no comparison would tell."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from sharpcheck.engine.checks import throws
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.mapping.data import Loader
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model import events
from sharpcheck.model.findings import Code

Sides: TypeAlias = tuple[str, str]


@dataclass
class _Epoch:
    """One pass through a loader."""

    drawn: int = 0
    shuffled: set[int] = field(default_factory=set)
    is_exhausted: bool = False
    has_differed: bool = False


def check_step(comparison: Comparison, event: events.Plumbing) -> None:
    """The result is the size of the batch, or None at the end of the epoch."""
    objects = comparison.twins.objects
    match event.arguments:
        case [events.ObjectView(owner), events.ObjectView(identity), list(indices), bool(is_exhausted), program_threw]:
            loader, epoch = objects.get(owner), objects.setdefault(identity, _Epoch())
        case _:
            return
    if not (isinstance(loader, Loader) and isinstance(epoch, _Epoch)) or epoch.has_differed:
        return
    epoch.is_exhausted |= is_exhausted
    sides = _wrong_sample(loader, epoch, indices)
    if event.error is None:
        sides = sides or _wrong_size(loader, len(indices), epoch.is_exhausted, event.result)
        sides = sides or (_wrong_end(loader, epoch) if is_exhausted else None)
    if sides is not None:
        comparison.add(Draft(Code.RESULT_VALUE, "the batch", *sides))
    elif (
        event.error
        and not program_threw
        and loader.order != "the program's"
        and not throws.is_about_disposal(event.error)
    ):
        comparison.add(throws.only_in_csharp(event.error))
    epoch.has_differed = bool(sides or event.error)


def _wrong_sample(loader: Loader, epoch: _Epoch, indices: list[int]) -> Sides | None:
    count = _count_of(loader)
    for index in indices if loader.order != "the program's" else ():
        if loader.order == "sequential" and index != epoch.drawn:
            return f"sample {index}", f"sample {epoch.drawn}"
        if index < 0 or (count is not None and index >= count):
            return f"sample {index}", "one that the dataset has"
        if index in epoch.shuffled:
            return "a sample twice", "each sample once"
        epoch.drawn += 1
        if loader.order == "shuffled":
            epoch.shuffled.add(index)
    return None


def _wrong_size(loader: Loader, drawn: int, is_exhausted: bool, size: int | None) -> Sides | None:
    full = loader.loader.batch_size or 1
    expected = drawn if is_exhausted and drawn < full else full
    if not expected or (expected < full and loader.loader.drop_last):
        return None if size is None else (f"{size} samples", "no more batches")
    if (size, drawn) == (expected, expected):
        return None
    return (
        "no more batches" if size is None else f"{drawn if size == expected else size} samples",
        f"{expected} samples",
    )


def _wrong_end(loader: Loader, epoch: _Epoch) -> Sides | None:
    count = _count_of(loader) or max(epoch.shuffled, default=epoch.drawn - 1) + 1
    if loader.order == "the program's" or epoch.drawn == count:
        return None
    return f"{epoch.drawn} samples in an epoch", f"{count} samples"


def _count_of(loader: Loader) -> int | None:
    """None for a dataset of the program's own."""
    with suppress(Unmapped):
        return len(loader.loader.dataset)  # type: ignore[arg-type]
    return None
