"""Says how to free a pile: most often, where a dispose scope belongs."""

from collections import Counter
from collections.abc import Iterator

from sharpcheck.features.lifetimes import loops, wording
from sharpcheck.model.lifetimes import Pile

_SCOPE = "`using var scope = torch.NewDisposeScope();`"


def for_piles(piles: list[Pile], first: Pile, sources: dict[str, str]) -> list[str]:
    """Each piece of advice that frees a tenth or more."""
    freed: Counter[str] = Counter()
    for pile in sorted(piles, key=lambda each: -each.weight):
        freed.update(dict.fromkeys(_for_pile(pile, first, loops.around(pile, sources)), pile.weight))
    least = max(freed.values()) / 10
    return [note for note, weight in freed.items() if weight >= least]


def _for_pile(pile: Pile, first: Pile, loop: loops.Loop | None) -> Iterator[str]:
    line, born_in = pile.source.line_from(first.source), pile.born_in
    if pile.is_hoard:
        yield f"Stop collecting the tensors of {line}, and dispose them. In PyTorch too, a collection keeps them alive."
    elif pile.has_owners:
        yield f"Dispose what {wording.title(pile.source)} makes at {line}, as with `using`. It owns the tensors."
    elif pile.is_internal and pile.source.name == "step":
        yield "They are an optimizer's state, which no scope frees. Dispose each optimizer that is dropped."
    elif born_in and born_in.owner.endswith("DataLoader") and not pile.scope:
        yield "The DataLoader was made with `disposeBatch: false`, so dispose each tensor of each batch."
    elif born_in and born_in != pile.scope and loop and loop.holds(born_in) and born_in.name.endswith("DisposeScope"):
        scope = f"the dispose scope of {born_in.line_from(first.source)}"
        yield (
            f"TorchSharp takes them out of {scope}, so make the call less often."
            if pile.is_internal
            else f"The tensors of {line} leave {scope}. Dispose each when another replaces it."
        )
    elif pile.kept_bytes * pile.calls > 2 * pile.bytes and not pile.is_internal:
        yield f"The program keeps the tensors of {line} for a while. Dispose each when it is dropped."
    else:
        if pile.scope is not None:
            yield f"The dispose scope of {pile.scope.line_from(first.source)} frees them only when it ends."
        yield _where_a_scope_belongs(loop, first)
        yield "Call `MoveToOuterDisposeScope()` on any tensor that must outlive its round."


def _where_a_scope_belongs(loop: loops.Loop | None, first: Pile) -> str:
    if loop is None:
        return f"Put {_SCOPE} at the start of the code that repeats line {first.source.line}."
    place = f"the loop at line {loop.line}" + ("" if loop.file == first.source.file else f" of {loop.file}")
    if loop.awaits:
        return f"Put {_SCOPE} in {place}, in a block with no `await`: a scope belongs to the thread that opened it."
    return f"Put {_SCOPE} at the start of the body of {place}."
