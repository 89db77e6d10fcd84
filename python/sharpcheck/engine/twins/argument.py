"""One argument of a C# call, translated for PyTorch."""

from dataclasses import dataclass
from typing import Any

from sharpcheck.model import events


@dataclass(slots=True)
class Argument:
    """Calls share these, so a rule replaces one and never changes it."""

    name: str
    value: Any
    type: str = ""
    optional: bool = False
    written: bool = True
    default: bool | int | float | None = None
    raw: events.Value = None
    certain: bool = True  # whether the source showed that it was written
    from_number: bool = False  # a tensor that C# has made of the number that was written

    @property
    def is_given(self) -> bool:
        """An optional null means "the default" in C#, where PyTorch often takes no None."""
        return self.written and not (self.optional and self.value is None and self.default is None)
