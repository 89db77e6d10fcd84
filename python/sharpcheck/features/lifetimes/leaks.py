"""Tensors that pile up where PyTorch would have freed them. One loop gives one warning."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sharpcheck.features.lifetimes import advice, wording
from sharpcheck.model.findings import Code, Finding, Item
from sharpcheck.model.lifetimes import Ledger, Pile, size_text

_FEWEST_ROUNDS = 3
_MANY_ROUNDS = 8
_LEAST_BYTES = 4 << 20

# Every scope holds some garbage until it ends. That is worth a word only if it is most of the memory.
_LEAST_BYTES_IF_BOUNDED = 16 << 20
_MOST_LAYERS = 50


def findings(ledger: Ledger, sources: dict[str, str], of_any_size: bool) -> Iterator[Finding]:
    needs = {each.device: max(each.needed, default=0) for each in ledger.courses}
    repeated = {each.source for each in ledger.piles if each.calls >= _FEWEST_ROUNDS}
    wasteful = (each for each in ledger.piles if not each.is_hoard or _is_large(each, _LEAST_BYTES))
    for piles in _by_loop(each for each in wasteful if each.source in repeated):
        reported = [each for each in piles if not _is_bounded(each)]
        bounded = [each for each in piles if _is_bounded(each) and _is_large(each, 0)]
        need = sum(needs.get(device or "", 0) for device in {each.device for each in bounded})
        reported += bounded if _weight(bounded) >= max(_LEAST_BYTES_IF_BOUNDED, need) else []
        # One that is in a scope is not lost, and the scope is only too wide.
        internal = [each for each in reported if each.is_internal and not each.scope]
        own = len(reported) - len(internal)
        matters = of_any_size or _weight(reported) >= _LEAST_BYTES
        if own and matters and _weight(internal) < _weight(reported) / 2:
            yield _kept_too_long(reported, sources)
        elif internal and (matters or (own <= len(internal) and any(_is_large(each, 0) for each in internal))):
            yield _inside_torchsharp(internal, sources)


def _is_large(pile: Pile, least_bytes: int) -> bool:
    return pile.calls >= _MANY_ROUNDS and pile.bytes >= least_bytes


def _is_bounded(pile: Pile) -> bool:
    """It is freed again and again, or lies in the scope around one call of a module."""
    return pile.drains > 1 or (pile.scope is not None and pile.is_in_callback and pile.calls < _MOST_LAYERS)


def _weight(piles: Iterable[Pile]) -> int:
    return sum(each.weight for each in piles)


def _by_loop(piles: Iterable[Pile]) -> list[list[Pile]]:
    """Piles grow in one loop if they grow at the same time, unless each has a thread of its own."""
    groups: list[list[Pile]] = []
    for pile in sorted(piles, key=lambda each: each.first):
        group = next((group for group in groups if any(_grow_together(pile, each) for each in group)), None)
        if group is None:
            groups.append([pile])
        else:
            group.append(pile)
    return groups


def _grow_together(later: Pile, earlier: Pile) -> bool:
    is_one_thread = later.thread == earlier.thread or 0 in (later.thread, earlier.thread)
    return later.source == earlier.source or (later.first <= earlier.last and is_one_thread)


class _Line:
    """The piles of one line on one device."""

    def __init__(self, piles: list[Pile]) -> None:
        self.largest, self.weight = max(piles, key=lambda each: each.weight), _weight(piles)
        self.tensors, self.rounds = sum(each.tensors for each in piles), max(1, *(each.calls for each in piles))
        self.left, kept = sum(each.bytes for each in piles), sum(each.kept_bytes for each in piles)
        self.held, self.needed = self.left + kept, max(kept, self.left // self.rounds)
        self.where = f" on {self.largest.device}" if self.largest.device else ""


def _kept_too_long(piles: list[Pile], sources: dict[str, str]) -> Finding:
    first, *others = lines = _by_line(piles)
    left = f"{size_text(first.left / first.rounds)}{first.where} in each round, {size_text(first.held)} so far"
    if first.largest.is_hoard:
        left, in_pytorch = f"{left}, which the program keeps and never uses again", f"need {size_text(first.needed)}"
    elif first.left * 2 >= first.weight:
        in_pytorch = f"hold {size_text(first.needed)}"
    else:
        left, in_pytorch = f"small tensors{first.where} in each round, {first.tensors} so far", "free them"
    message = f"line {first.largest.source.line} leaves {left}; PyTorch would {in_pytorch}"
    whole = [f"With the other lines of the loop, it is {size_text(sum(each.held for each in lines))}."]
    notes = (whole if others else []) + advice.for_piles(piles, first.largest, sources)
    return _finding(Code.KEPT_TOO_LONG, message, lines, notes)


def _inside_torchsharp(piles: list[Pile], sources: dict[str, str]) -> Finding:
    first, *_ = lines = _by_line(piles)
    size = f"{size_text(first.left)}{first.where}" if first.left else "no memory of their own"
    message = (
        f"{wording.title(first.largest.source)} leaks inside TorchSharp: {first.rounds} calls have left "
        f"{first.tensors} tensors ({size}) that the program cannot dispose"
    )
    return _finding(Code.INTERNAL_LEAK, message, lines, advice.for_piles(piles, first.largest, sources))


def _by_line(piles: list[Pile]) -> list[_Line]:
    """The largest first."""
    lines: defaultdict[tuple[str, int, str | None], list[Pile]] = defaultdict(list)
    for pile in piles:
        lines[pile.source.file, pile.source.line, pile.device].append(pile)
    return sorted(map(_Line, lines.values()), key=lambda each: -each.weight)


def _finding(code: Code, message: str, lines: list[_Line], notes: list[str]) -> Finding:
    first = lines[0].largest
    items = [
        Item(each.largest.source.line_from(first.source) + each.where, size_text(each.held), size_text(each.needed))
        for each in lines
    ]
    return wording.finding(code, first.source, message, items, notes, first.stack)
