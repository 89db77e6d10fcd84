"""What is remembered about a twin, to explain a later finding."""

from dataclasses import dataclass, field, replace
from typing import Any

from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code

ATTRIBUTE = "_sharpcheck_notes"
PLACE_ATTRIBUTE = "_sharpcheck_placed_at"
"""Most results are never asked about, so native code gives them no notes, and leaves their `placed_at` here."""
_NO_TENSOR = 0


@dataclass(frozen=True, eq=False)
class Cause:
    """A warning whose difference still stands, and may lead to an error."""

    code: Code
    site: Site | None
    """None where nothing has been warned of yet, and there are only notes."""
    subject: str = ""
    part: Any = None
    """The twin of the submodule or the tensor that it is about, if it is not about the whole."""
    notes: tuple[str, ...] = ()


@dataclass(slots=True)
class Notes:
    name: str = ""
    """Its longest known path in a module."""
    cause: Site | None = None
    """For a tensor, the warning after which it kept PyTorch's state."""
    grad_cause: Site | None = None
    """The same, for its grad."""
    causes: dict[str, Cause] = field(default_factory=dict)
    """For any other twin, those warnings, by their keys in `standing`."""
    mislisted: Cause | None = None
    """For a parameter, why TorchSharp's lists leave it out or have it twice."""
    reported: frozenset[Code] = frozenset()
    """The errors that have come of that. Each is reported once."""
    standing: set[str] = field(default_factory=set)
    """The differences that have been warned of and still hold."""
    suspicions: dict[str, Any] = field(default_factory=dict)
    """The differences that have not been reported, by subject. See checks/suspicions.py."""
    placed_at: Site | None = None
    """The call that put it on its device."""
    assigned_at: Site | None = None
    """Where the program last put it in a module's field, or else where it was made."""
    grad_made: tuple[Site, int] | None = None
    """The backward that last gave it a grad, and the step."""
    stranded_at: Site | None = None
    """The call that left its grad on another device, while the grad is still there."""
    current_id: int | None = None
    """For a parameter or a buffer, the C# tensor that now fills its place. TorchSharp replaces them in a move."""
    replaced_at: Site | None = None
    is_given_out: bool = False
    """For a parameter: the program has got it from a call other than `state_dict()`."""
    made_by: Site | None = None
    """For one of TorchVision's transforms or modules."""
    counterpart: Any = None
    """For one of its modules, the `Counterpart`."""
    disposed: bool = False
    flawed: bool = False
    """For a module: it differed when it was made, perhaps in state that the twin cannot see."""
    settled: dict[str | None, tuple[int | None, int]] = field(default_factory=dict)
    """For a module, by `ModuleView.only`: the digest when that was last checked in full, and Twins.reshapings then."""
    runs_alone: tuple[int | None, int] | None = None
    """For a module: what `settled` had for the whole when it was found to run none of the program's code."""
    last_seen: dict[Any, Any] = field(default_factory=dict)
    """C# fields as they were last read. They can change with no call."""

    @property
    def origin(self) -> str:
        """What to call a tensor that has no name."""
        return f"the tensor from line {self.placed_at.line}" if self.placed_at else "a tensor"

    def __deepcopy__(self, memo: object) -> "Notes":
        """PyTorch copies some layers, and a copy has no history."""
        return Notes()


def notes_of(twin: object) -> Notes:
    """Kept on the twin itself, so that they go when it does."""
    attributes = twin.__dict__
    notes: Notes | None = attributes.get(ATTRIBUTE)
    if notes is None:
        notes = attributes[ATTRIBUTE] = Notes(placed_at=attributes.pop(PLACE_ATTRIBUTE, None))
    return notes


def hand_over(successions: list[tuple[object, object]]) -> None:
    """Each new twin goes on with the old one's history. The old one no longer stands for any C# tensor."""
    changed = [(old, new) for old, new in successions if old is not new and old is not None and new is not None]
    for old, new in changed:
        notes = notes_of(old)
        vars(new)[ATTRIBUTE] = replace(notes, standing=set(notes.standing), last_seen=dict(notes.last_seen))
    for old, _ in changed:
        notes_of(old).current_id = _NO_TENSOR
