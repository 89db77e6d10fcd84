"""A process's place in a job, and how it finds the others."""

from dataclasses import dataclass

LOST_CONTACT = "it lost contact with the other ranks"
"""Begins the problem of a rank that has only suffered from another's."""


@dataclass(frozen=True)
class Membership:
    rank: int
    local_rank: int
    world_size: int
    local_size: int
    meeting: str
    """A file's path, or else the prefix of the job's keys in the store at `address`."""
    address: tuple[str, int] | None = None
