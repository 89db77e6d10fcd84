"""Helps with a code or an id that does not exist."""

import difflib
from collections.abc import Iterable

_MOST_SUGGESTED = 3


def suggestion(word: str, names: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in names}
    containing = [name for name in by_lower if len(word) > 2 and word.lower() in name]
    near = dict.fromkeys([*containing, *difflib.get_close_matches(word.lower(), by_lower, _MOST_SUGGESTED)])
    listed = " or ".join(by_lower[name] for name in list(near)[:_MOST_SUGGESTED])
    return f"{f'Did you mean {listed}? ' if listed else ''}`sharpcheck explain` lists them all."
