"""Turns parsed JSON or TOML that a user may have edited into a dataclass, or says what is wrong with it."""

import re
from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeVar

_TYPE_NAMES = {"str": "a string", "int": "a whole number", "array": "a list", "object": "a set of keys and values"}


Result = TypeVar("Result")


def convert(table: object, kind: type[Result]) -> Result:
    """Raises ValueError. Keys that `kind` does not have are ignored."""
    import msgspec

    try:
        # Some JSON editors save 2 as 2.0, which the strict mode refuses.
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(_reworded(str(error))) from error


def keys_of(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def refuse_unknown_keys(table: dict[str, Any], known: Collection[str]) -> None:
    if unknown := [key for key in table if key not in known]:
        raise ValueError(f'"{unknown[0]}" is not a key here; the keys are {", ".join(known)}')


def _reworded(message: str) -> str:
    problem, _, path = message.partition(" - at `$")
    name = f'"{path.strip(".`")}"' if path else "it"
    if found := re.match(r"Expected `(\w+)", problem):
        return f"{name} must be {_TYPE_NAMES.get(found[1], found[1])}"
    if found := re.match(r"Object missing required field `(\w+)", problem):
        return f'"{found[1]}" is missing'
    return problem.replace("Invalid enum value", f"{name} has the unknown value")
