"""Joins the job that torchrun has started. Each process runs one rank, and all get the same merged report."""

import itertools
import json
import os
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

from sharpcheck.features.ranks import launching
from sharpcheck.features.ranks.membership import Membership
from sharpcheck.model.errors import UsageError
from sharpcheck.model.report import ProgramReport
from sharpcheck.report.formats import json_form
from sharpcheck.runner.worker.streams import Destination
from sharpcheck.runner.worker.task import Task

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

_NAMES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# A rank that has ended waits for the slowest, and torchrun ends it if one is lost.
_FOR_EVER = timedelta(days=20)
_runs = itertools.count()


def world_size() -> int | None:
    """None if this process was not started as a rank."""
    return _number("WORLD_SIZE") if all(os.environ.get(name) for name in _NAMES) else None


def speaks() -> bool:
    """Rank 0 alone shows the report."""
    return world_size() is None or _number("RANK") == 0


def run(job: Task, output: Destination) -> list[ProgramReport]:
    store, size, rank = _store(), _number("WORLD_SIZE"), _number("RANK")
    name = f"{_prefix()}/{next(_runs)}"
    address = (os.environ["MASTER_ADDR"], _number("MASTER_PORT"))
    member = Membership(
        rank, _number("LOCAL_RANK", rank), size, _number("LOCAL_WORLD_SIZE", 1), f"{name}/group", address
    )
    [own] = launching.run_members(job, [member], output, lambda: store.check([f"{name}/failed"]))
    if own.problems:
        store.set(f"{name}/failed", "")
    store.set(f"{name}/{rank}", json.dumps(json_form.to_json(own)))
    return [
        own if each == rank else json_form.from_json(json.loads(store.get(f"{name}/{each}"))) for each in range(size)
    ]


def leave() -> None:
    """torchrun ends every rank once one has failed, so none may leave before rank 0 has shown the report."""
    if _store.cache_info().currsize:
        store, size, rank = _store(), _number("WORLD_SIZE"), _number("RANK")
        # Without torchrun's agent, the store goes with rank 0.
        with suppress(RuntimeError):
            store.set(f"{_prefix()}/leaving/{rank}", "")
            store.wait([f"{_prefix()}/leaving/{each}" for each in range(size)], timedelta(minutes=1))


def _prefix() -> str:
    return f"sharpcheck/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"


@cache
def _store() -> "Store":
    from torch.distributed.rendezvous import rendezvous

    try:
        store: Store = next(rendezvous("env://", timeout=timedelta(minutes=10)))[0]
    except (RuntimeError, ValueError) as error:
        place = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        raise UsageError(
            f"the job at {place}, which MASTER_ADDR and MASTER_PORT name, could not be joined: {error}. "
            "Start every rank, or unset RANK to run alone."
        ) from error
    store.set_timeout(_FOR_EVER)
    return store


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise UsageError(f"{name} must be a whole number, not {text!r}. Correct it, or unset RANK to run alone.")
    return int(text)
