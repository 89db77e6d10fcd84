"""Starts a worker process for each job. A worker loads torch first, and is then sent its folder and its streams.

So a spare one can load while the last job runs. On Linux they are forked from a process that has loaded it already.
"""

import _thread
import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sharpcheck.system import fork_server, forks, processes, windows
from sharpcheck.system.forks import Command

START_METHOD = "SHARPCHECK_START"
"""If this variable is `spawn`, Linux starts its workers as the other systems do."""

_MOST_SPARES = 4
_LONGEST_JOB = 1 << 16
_SPAWNED = {False: "plain", True: "dotnet"}


class Worker:
    """Its standard input is its inbox, until its job has come."""

    def __init__(self, command: Command, with_dotnet: bool) -> None:
        if sys.platform == "win32":
            theirs, self._inbox = os.pipe()
        else:
            theirs, self._inbox = (each.detach() for each in socket.socketpair())
        self._process: processes.Process | forks.Forked
        try:
            if _can_fork():
                self._process = forks.fork(command, theirs, with_dotnet)
            else:
                self._process = processes.start(
                    *command, _SPAWNED[with_dotnet], stdin=theirs, stdout=subprocess.DEVNULL
                )
        finally:
            os.close(theirs)

    @property
    def pid(self) -> int | None:
        """None while it is yet to be forked."""
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        """As of the last wait."""
        return self._process.returncode

    def wait_for(self, seconds: float) -> None:
        self._process.wait_for(seconds)

    def give(self, folder: Path, streams: Sequence[int]) -> None:
        # One that has died shows as a worker that crashed before its program.
        with suppress(OSError):
            if sys.platform == "win32":
                handles = [windows.handle_in(self.pid or 0, each) for each in streams]
                os.write(self._inbox, json.dumps([str(folder), handles]).encode() + b"\n")
            else:
                with socket.socket(fileno=os.dup(self._inbox)) as inbox:
                    socket.send_fds(inbox, [os.fsencode(folder)], streams)

    def kill(self) -> None:
        if self._inbox >= 0:
            self._process.kill()

    def stop(self) -> None:
        """End it, and whatever its program has started."""
        if self._inbox >= 0:
            self._process.stop()
            self.forget()

    def forget(self) -> None:
        inbox, self._inbox = self._inbox, -1
        os.close(inbox)


def stop_together(workers: Sequence[Worker]) -> None:
    """So that none has time to notice that another has gone."""
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.stop()


_lock = threading.RLock()
_spares: dict[object, Worker] = {}
_used: set[object] = set()


def warm_up(command: Command, *, with_dotnet: bool) -> None:
    """Have a spare worker for the next such job."""
    key = _kind_of(command, with_dotnet)
    with _lock:
        _spares[key] = _take(command, with_dotnet)
        if len(_spares) > _MOST_SPARES:
            _spares.pop(next(iter(_spares))).stop()


def start(command: Command, folder: Path, streams: Sequence[int], *, with_dotnet: bool) -> Worker:
    """A worker for the job in `folder`, with these descriptors as its standard input, output and error."""
    key = _kind_of(command, with_dotnet)
    with _lock:
        worker = _take(command, with_dotnet)
        worker.give(folder, streams)
        # Most commands have only one job, from which a spare would take a core.
        if key in _used:
            warm_up(command, with_dotnet=with_dotnet)
        _used.add(key)
    return worker


def _can_fork() -> bool:
    return sys.platform == "linux" and hasattr(os, "fork") and os.environ.get(START_METHOD) != "spawn"


def _kind_of(command: Command, with_dotnet: bool) -> object:
    return command, with_dotnet, _can_fork(), forks.settings_read_at_load()


def _take(command: Command, with_dotnet: bool) -> Worker:
    if (spare := _spares.pop(_kind_of(command, with_dotnet), None)) is not None:
        spare.wait_for(0)
        if spare.exit_code is None:
            return spare
        spare.stop()
    return Worker(command, with_dotnet)


@atexit.register
def _stop_spares() -> None:
    with _lock:
        while _spares:
            _spares.popitem()[1].kill()


def _forget_inherited() -> None:
    global _lock
    _lock = threading.RLock()
    while _spares:
        _spares.popitem()[1].forget()
    forks.forget_servers()


processes.after_fork(_forget_inherited)


def await_job(how: Sequence[str], prepare: Callable[[], object], start_dotnet: Callable[[], object]) -> Path:
    """For the module of a command, once it has loaded torch. `how` is what follows its own arguments.

    This returns in a worker, with the job's streams in place. A worker that is to have .NET calls `start_dotnet`, and
    a fork server calls `prepare` before it forks such a one.
    """
    is_spawned = how[0] in _SPAWNED.values()
    with_dotnet = how[0] == _SPAWNED[True] if is_spawned else fork_server.serve(int(how[0]), Path(how[1]), prepare)
    processes.leave_no_core_file()
    if with_dotnet:
        start_dotnet()
    folder, streams = _receive()
    if not folder:
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    return Path(folder)


if sys.platform == "win32":

    def _receive() -> tuple[str, list[int]]:
        folder, handles = json.loads(sys.stdin.buffer.readline() or '["", []]')
        return folder, list(map(windows.descriptor_of, handles))

else:

    def _receive() -> tuple[str, list[int]]:
        inbox = socket.socket(fileno=os.dup(0))
        folder, streams, _, _ = socket.recv_fds(inbox, _LONGEST_JOB, 3)
        # Unlike one of `threading`, this thread does not show to a port's original.
        _thread.start_new_thread(_end_with_parent, (inbox,))
        return os.fsdecode(folder), streams

    def _end_with_parent(inbox: socket.socket) -> None:
        with suppress(OSError):
            inbox.recv(1)
        os.killpg(0, signal.SIGKILL)
