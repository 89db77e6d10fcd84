"""Asks a fork server for workers, on Linux. There is one server for each command, and it ends with this process."""

import os
import socket
import subprocess
from contextlib import suppress
from typing import TypeAlias

from sharpcheck.system import processes, scratch

Command: TypeAlias = tuple[str, ...]
"""The module that calls `workers.await_job`, and its own arguments."""

_MOST_SERVERS = 4
_READ_AT_LOAD = (
    "LD_", "DYLD_", "OMP_", "MKL_", "KMP_", "ATEN_", "TORCH", "PYTORCH", "CUDA_", "PYTHON", "DOTNET_", "COMPLUS_",
    "LANG", "LC_", "TZ",
)  # fmt: skip

_servers: dict[object, tuple[processes.Process, socket.socket]] = {}


def settings_read_at_load() -> object:
    """Python, torch and .NET read these as they load, so a worker cannot take them on later."""
    return frozenset(item for item in os.environ.items() if item[0].upper().startswith(_READ_AT_LOAD))


class Forked:
    """Stands for a `processes.Process`. The server sends its process id on the line, and later its exit code."""

    def __init__(self, line: socket.socket, server: processes.Process) -> None:
        self._line, self._server = line, server
        self._heard = b""
        self.returncode: int | None = None

    @property
    def pid(self) -> int | None:
        return int(self._heard.split()[0]) if b"\n" in self._heard else None

    def wait_for(self, seconds: float | None) -> None:
        """Or until its next news."""
        if self.returncode is not None or self._line.fileno() < 0:
            return
        self._line.settimeout(seconds)
        try:
            news = self._line.recv(64)
        except (TimeoutError, BlockingIOError):
            return
        except ConnectionError:
            news = b""
        self._heard += news
        if self._heard.count(b"\n") == 2:
            self.returncode = int(self._heard.split()[1])
        elif not news:
            self.returncode = self._server.wait()
        else:
            self.wait_for(0)

    def kill(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """One that is yet to be forked is not waited for, since torch may still be loading."""
        self.kill()
        self.wait_for(0)
        while self.returncode is None and self.pid is not None:
            self.wait_for(None)
        self._line.close()


def fork(command: Command, inbox: int, with_dotnet: bool) -> Forked:
    """One thread at a time may call this."""
    server, requests = _server_for(command)
    ours, theirs = socket.socketpair()
    # A server that has just died shows as a worker that never started.
    with theirs, suppress(ConnectionError):
        socket.send_fds(requests, [bytes([with_dotnet])], [theirs.fileno(), inbox])
    return Forked(ours, server)


def _server_for(command: Command) -> tuple[processes.Process, socket.socket]:
    key = command, settings_read_at_load()
    server = _servers.pop(key, None)
    if server is None or server[0].poll() is not None:
        requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            arguments = (*command, str(os.getpid()), str(scratch.root()))
            server = processes.start(*arguments, stdin=theirs.fileno(), stdout=subprocess.DEVNULL), requests
    _servers[key] = server
    if len(_servers) > _MOST_SERVERS:
        # It sees its workers out before it ends.
        _servers.pop(next(iter(_servers)))[1].close()
    return server


def forget_servers() -> None:
    while _servers:
        _servers.popitem()[1][1].close()
