"""Asks a fork server for workers. There is one server for each command, and it ends with this process."""

import os
import select
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from sharpcheck.system import processes, scratch

Command: TypeAlias = tuple[str, ...]
"""The module that calls `fork_server.serve`, and what it is given after that function's own arguments."""

_MOST_SERVERS = 4
WITH_DOTNET, WITHOUT_DOTNET = b"+", b"-"
# Python, torch and .NET read these as they load, so a worker cannot take them on later.
_READ_AT_LOAD = (
    "LD_",
    "OMP_",
    "MKL_",
    "KMP_",
    "ATEN_",
    "TORCH",
    "PYTORCH",
    "CUDA_",
    "PYTHON",
    "DOTNET_",
    "COMPlus_",
    "LANG",
    "LC_",
    "TZ",
)


class WorkerProcess:
    def __init__(self, line: socket.socket, server: subprocess.Popen[bytes]) -> None:
        self._line, self._server = line, server
        self._heard = b""
        self.exit_code: int | None = None

    @property
    def pid(self) -> int | None:
        """None until it has been forked, which waits for torch to load."""
        return int(self._heard.split()[0]) if b"\n" in self._heard else None

    def fileno(self) -> int:
        return self._line.fileno()

    def listen(self) -> None:
        """Wait for its next news."""
        news = b""
        with suppress(ConnectionError):
            news = self._line.recv(64)
        self._heard += news
        if self._heard.count(b"\n") == 2:
            self.exit_code = int(self._heard.split()[1])
        elif not news:
            self.exit_code = self._server.wait()

    def ask_to_stop(self) -> None:
        if self.exit_code is None:
            with suppress(OSError):
                self._line.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """End it, and whatever its program has started."""
        self.ask_to_stop()
        while self.exit_code is None and self.pid is not None:
            self.listen()
        self._line.close()


def stop_together(workers: Sequence[WorkerProcess]) -> None:
    """So that none has time to notice that another has gone."""
    for worker in workers:
        worker.ask_to_stop()
    for worker in workers:
        worker.stop()


def wait_for_news(workers: Sequence[WorkerProcess], seconds: float) -> None:
    running = {worker.fileno(): worker for worker in workers if worker.exit_code is None}
    poll = select.poll()
    for descriptor in running:
        poll.register(descriptor, select.POLLIN)
    for descriptor, _ in poll.poll(1000 * max(seconds, 0)):
        running[descriptor].listen()


class _Server:
    def __init__(self, command: Command) -> None:
        module, *more = command
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            arguments = (str(theirs.fileno()), str(os.getpid()), str(scratch.root()), *more)
            self.process = processes.start(module, *arguments, stdout=subprocess.DEVNULL, descriptors=[theirs.fileno()])


_lock = threading.RLock()
_servers: dict[object, _Server] = {}


def warm_up(command: Command, *, with_dotnet: bool) -> None:
    """Start the server, and perhaps a spare worker with .NET."""
    with _lock, suppress(ConnectionError):
        _server_for(command).requests.send(WITH_DOTNET if with_dotnet else WITHOUT_DOTNET)


def fork(command: Command, folder: Path, streams: Sequence[int], *, with_dotnet: bool) -> WorkerProcess:
    """A worker for the job in `folder`, with these descriptors as its standard input, output and error."""
    ours, theirs = socket.socketpair()
    with _lock, theirs:
        server = _server_for(command)
        # A server that has just died shows as a worker that never started.
        with suppress(ConnectionError):
            request = (WITH_DOTNET if with_dotnet else WITHOUT_DOTNET) + os.fsencode(folder)
            socket.send_fds(server.requests, [request], [theirs.fileno(), *streams])
    return WorkerProcess(ours, server.process)


def _server_for(command: Command) -> _Server:
    key = (command, *sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_LOAD)))
    with _lock:
        server = _servers.pop(key, None)
        if server is None or server.process.poll() is not None:
            server = _Server(command)
        _servers[key] = server
        if len(_servers) > _MOST_SERVERS:
            # It sees its workers out before it ends.
            _servers.pop(next(iter(_servers))).requests.close()
        return server


def _forget_servers() -> None:
    global _lock
    _lock = threading.RLock()
    while _servers:
        _servers.popitem()[1].requests.close()


os.register_at_fork(after_in_child=_forget_servers)
