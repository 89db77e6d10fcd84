"""The names and the limits of the trace format. Every later release must read what this version writes."""

import re
from pathlib import Path

from sharpcheck.model.errors import UsageError

VERSION = 2

MANIFEST = "trace.json"
EVENTS = "events.jsonl"
SHARD = "data/{first}.safetensors"

_MIB = 1 << 20
MAX_DIRECTORY_BYTES = 16 * _MIB
MAX_JSON_BYTES = 64 * _MIB
"""Of the manifest, and of one event."""
MAX_EXPANSION = 400
"""How many times its compressed size the events may be, once they are beyond MAX_JSON_BYTES."""
MAX_NESTING = 100
MAX_DIMENSIONS = 64
MAX_PARAMETERS = 32
MAX_POSITION = 1 << 24
"""Of a line or a column."""
MAX_EVENT_TENSOR_BYTES = 1 << 36
"""Of all the tensors that one event shows."""
# The manifest's name follows the 30 bytes of ZIP's first header.
_START = re.compile(rb"PK\x03\x04.{26}" + re.escape(MANIFEST.encode()), re.DOTALL)


class Malformed(Exception):
    """A part of a trace breaks the format or one of its limits. `damaged` makes the user's message of it."""


class TraceError(UsageError):
    """A trace cannot be read or written."""


def damaged(path: object, reason: object) -> TraceError:
    return TraceError(f"{path} is damaged: {reason}. Record it again with `sharpcheck compare --trace`.")


def starts_like_a_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return _START.match(file.read(64)) is not None
