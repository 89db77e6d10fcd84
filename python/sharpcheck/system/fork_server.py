"""Forks a new worker for each job, from a process that has torch loaded. It runs no program, so each starts clean.

A job comes as its folder and four descriptors: a socket, and the worker's three standard streams. The worker is ended
when the other side closes that socket, on which it receives the worker's process id, and later its exit code. One spare
worker is kept with .NET started, for the next job that wants it.
"""

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeAlias

from sharpcheck.system import processes, scratch
from sharpcheck.system.forks import WITH_DOTNET

_LONGEST_REQUEST = 1 << 16


Prepare: TypeAlias = Callable[[], Callable[[], None]]
"""Called in the server before it forks a worker that is to have .NET. What it returns starts .NET in that worker."""


class ForkServer:
    def __init__(self, requests: socket.socket, prepare: Prepare, work: Callable[[Path], NoReturn]) -> None:
        self._requests, self._prepare, self._work = requests, prepare, work
        self._workers: dict[int, socket.socket] = {}
        self._spare: tuple[int, socket.socket] | None = None
        self._stopping: set[int] = set()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        processes.adopt_orphans()

    def serve(self) -> None:
        """Until the requests end."""
        is_open = True
        while is_open or self._workers:
            watched = {line: pid for pid, line in self._workers.items() if pid not in self._stopping}
            ready, _, _ = select.select([self._alarm, *watched, *([self._requests] if is_open else [])], [], [])
            for source in ready:
                if source is self._requests:
                    is_open = self._accept()
                elif source is self._alarm:
                    source.recv(4096)
                else:
                    self._stopping.add(watched[source])
                    os.kill(watched[source], signal.SIGKILL)
            self._reap()
        if self._spare is not None:
            os.kill(self._spare[0], signal.SIGKILL)
            os.waitpid(self._spare[0], 0)

    def _accept(self) -> bool:
        request, descriptors, _, _ = socket.recv_fds(self._requests, _LONGEST_REQUEST, 4)
        if not request:
            return False
        with_dotnet, folder = request.startswith(WITH_DOTNET), request[1:]
        if descriptors:
            line, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
            pid = self._hand_over(folder, streams, with_dotnet, [line.fileno(), *streams])
            for stream in streams:
                os.close(stream)
            self._workers[pid] = line
            _send(line, pid)
        if with_dotnet and self._spare is None:
            self._spare = self._fork(with_dotnet=True)
        return True

    def _hand_over(self, folder: bytes, streams: list[int], with_dotnet: bool, strays: list[int]) -> int:
        if with_dotnet and self._spare is not None:
            (pid, inbox), self._spare = self._spare, None
        else:
            pid, inbox = self._fork(with_dotnet=False, strays=strays)
        # A spare that has died shows as a worker that crashed before its program.
        with inbox, suppress(ConnectionError):
            socket.send_fds(inbox, [folder], streams)
        return pid

    def _fork(self, *, with_dotnet: bool, strays: Sequence[int] = ()) -> tuple[int, socket.socket]:
        """A worker that waits for its job on the socket."""
        start_dotnet = self._prepare() if with_dotnet else None
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if pid := os.fork():
            theirs.close()
            return pid, ours
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            spare = [self._spare[1]] if self._spare else []
            for each in (ours, self._requests, self._alarm, self._bell, *spare, *self._workers.values()):
                each.close()
            for stray in strays:
                os.close(stray)
            self._become_worker(theirs, start_dotnet)
        finally:
            os._exit(70)

    def _become_worker(self, inbox: socket.socket, start_dotnet: Callable[[], None] | None) -> NoReturn:
        os.setsid()
        processes.tie_to_parent()
        # What its program leaves running then stays its own until it ends.
        processes.adopt_orphans()
        if start_dotnet is not None:
            start_dotnet()
        with inbox:
            folder, streams, _, _ = socket.recv_fds(inbox, _LONGEST_REQUEST, 3)
        if not folder:
            os._exit(0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        self._work(Path(os.fsdecode(folder)))

    def _reap(self) -> None:
        ended = []
        for pid in list(self._workers):
            found, status = os.waitpid(pid, os.WNOHANG)
            if found:
                self._stopping.discard(pid)
                ended.append((self._workers.pop(pid), os.waitstatus_to_exitcode(status)))
        own = {*self._workers, self._spare and self._spare[0]}
        while ended and (orphans := [pid for pid in processes.children() if pid not in own]):
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        for line, code in ended:
            _send(line, code)
            line.close()


def _send(line: socket.socket, number: int) -> None:
    with suppress(OSError):
        line.sendall(f"{number}\n".encode())


def serve(descriptor: int, owner: int, root: str, prepare: Prepare, work: Callable[[Path], NoReturn]) -> NoReturn:
    """The owner's scratch folder is removed if the owner has gone."""
    ForkServer(socket.socket(fileno=descriptor), prepare, work).serve()
    # A process that is killed closes its sockets a moment before its children pass to another.
    time.sleep(0.05)
    if os.getppid() != owner:
        scratch.remove(Path(root))
    os._exit(0)
