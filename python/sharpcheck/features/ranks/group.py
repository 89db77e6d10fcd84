"""The ranks of a job, as one of them sees them. Before each collective they exchange which one they are in.

So one that some rank will never call gives a message with lines, where torch.distributed would hang or mix up data.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeAlias

import torch
from torch import distributed
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore

from sharpcheck.features.ranks import mail
from sharpcheck.features.ranks.membership import LOST_CONTACT, Membership
from sharpcheck.model.report import Problem
from sharpcheck.runner.worker.task import WorkerContext
from sharpcheck.system import network, processes

PATIENCE = timedelta(minutes=10)
_ENDED = "ended"
_USUAL_BYTES = 512

Position: TypeAlias = tuple[str, int, int]
"""A file, a line and a column."""


class Group:
    def __init__(
        self, member: Membership, position: Callable[[], Position], worker: WorkerContext, *, on_real_gpus: bool
    ) -> None:
        self.rank, self.size = member.rank, member.world_size
        self._position, self._waiting, self._fail = position, worker.exchange.write_waiting, worker.abort
        self._turn = threading.RLock()
        self._is_left_alone = False
        store: Store
        if member.address is None:
            store = FileStore(member.meeting, member.world_size)
        else:
            store = PrefixStore(member.meeting, TCPStore(*member.address, timeout=PATIENCE))
        if member.address is None or network.is_loopback(member.address[0]):
            for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(name, network.LOOPBACK_INTERFACE)
        backend = "cpu:gloo,cuda:nccl" if on_real_gpus else "cpu:gloo"
        # gloo greets on standard output, which is the program's.
        with processes.silenced_output():
            distributed.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=PATIENCE)

    @contextmanager
    def meeting(self, purpose: str, note: Any = None) -> Iterator[list[Any]]:
        """For the collectives of one purpose. Gives each rank's note. Ends the job if a rank has come for another."""
        position = self._position()
        with self._turn:
            self._waiting(purpose, position)
            try:
                met = self._gather([purpose, position, note])
            except RuntimeError as error:
                self._fail([_lost(purpose, position, error)])
            if any(other != purpose for other, _, _ in met):
                self._fail(_stalls([(other, at) for other, at, _ in met]))
            self._waiting("", position)
            try:
                yield [each for _, _, each in met]
            except RuntimeError as error:
                if not any(words in str(error) for words in ("Connection closed", "Connection reset", "Timed out")):
                    raise
                self._fail([_lost(purpose, position, error)])

    def leave(self, note: Any) -> list[Any] | None:
        """This rank has ended. Gives each rank's note if all the others end too."""
        if self._is_left_alone:
            return None
        with self._turn, suppress(RuntimeError):
            self._waiting(_ENDED, self._position())
            met = self._gather([_ENDED, self._position(), note])
            if all(purpose == _ENDED for purpose, _, _ in met):
                return [each for _, _, each in met]
        self._is_left_alone = True
        return None

    def _gather(self, value: Any) -> list[Any]:
        text = mail.packed(value)
        framed = len(text).to_bytes(8, "little") + text
        received = self._gather_bytes(framed, _USUAL_BYTES)
        lengths = [8 + int.from_bytes(each[:8], "little") for each in received]
        if max(lengths) > _USUAL_BYTES:
            received = self._gather_bytes(framed, max(lengths))
        return [mail.unpacked(each[8:length]) for each, length in zip(received, lengths, strict=True)]

    def _gather_bytes(self, data: bytes, size: int) -> list[bytes]:
        buffers = [bytearray(size) for _ in range(self.size)]
        own = torch.frombuffer(bytearray(data[:size].ljust(size)), dtype=torch.uint8)
        distributed.all_gather([torch.frombuffer(each, dtype=torch.uint8) for each in buffers], own)
        return [bytes(each) for each in buffers]


def _lost(purpose: str, position: Position, error: RuntimeError) -> Problem:
    file, line, column = position
    message = f"{LOST_CONTACT} in {purpose}."
    if "Timed out" in str(error):
        message = f"it waited {PATIENCE // timedelta(minutes=1)} minutes in {purpose}, and the others did not come."
    return Problem(message, line, column, file=file)


def _stalls(states: list[tuple[str, Position]]) -> list[Problem]:
    """Every rank makes the same list, with a problem for each place where some are waiting."""
    places: dict[tuple[str, Position], list[int]] = {}
    for rank, state in enumerate(states):
        places.setdefault(state, []).append(rank)
    problems = []
    for (purpose, (file, line, column)), ranks in places.items():
        if purpose != _ENDED:
            notes = tuple(
                f"Rank {rank} {'has ended, after' if other == _ENDED else f'waits in {other}, at'} line {at[1]}"
                + ("." if at[0] == file else f" of {at[0]}.")
                for rank, (other, at) in enumerate(states)
                if other != purpose
            )
            advice = "Every rank must call the same collectives in the same order, on tensors of one shape and dtype."
            message = f"it waits in {purpose}, which not every rank calls."
            problems.append(Problem(message, line, column, notes=(*notes, advice), file=file, ranks=tuple(ranks)))
    return problems
