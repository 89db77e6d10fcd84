"""Forks workers from a process that has torch loaded, on Linux. It runs no program, so each starts clean.

A request comes on standard input, as two descriptors: a line, and the worker's inbox. The worker is ended when the
other side closes that line, on which it receives the worker's process id, and later its exit code.
"""

import ctypes
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sharpcheck.system import scratch

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def serve(owner: int, root: Path, prepare: Callable[[], object]) -> bool:
    """Returns only in a worker, and says whether that is to have .NET. `root` is the owner's scratch folder."""
    requests = socket.socket(fileno=os.dup(0))
    alarm, bell = socket.socketpair()
    bell.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
    _adopt_orphans()
    lines: dict[int, socket.socket] = {}
    watched: dict[socket.socket, int] = {requests: 0}
    while watched or lines:
        for source in select.select([alarm, *watched], [], [])[0]:
            if source is alarm:
                alarm.recv(4096)
            elif source is not requests:
                os.kill(watched.pop(source), signal.SIGKILL)
            elif not (request := socket.recv_fds(requests, 1, 2))[0]:
                del watched[requests]
            else:
                with_dotnet, line, inbox = bool(request[0][0]), socket.socket(fileno=request[1][0]), request[1][1]
                if with_dotnet:
                    prepare()
                if not (pid := os.fork()):
                    _become_worker(inbox, [requests, alarm, bell, line, *lines.values()])
                    return with_dotnet
                os.close(inbox)
                lines[pid], watched[line] = line, pid
                _send(line, pid)
        for line, code in _reaped(lines):
            watched.pop(line, None)
            _send(line, code)
            line.close()
    # A process that is killed closes its sockets a moment before its children pass to another.
    time.sleep(0.05)
    if os.getppid() != owner:
        scratch.remove(root)
    os._exit(0)


def _become_worker(inbox: int, servers_own: list[socket.socket]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for each in servers_own:
        each.close()
    os.dup2(inbox, 0)
    os.close(inbox)
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # What its program leaves running then stays its own until it ends.
    _adopt_orphans()


def _adopt_orphans() -> None:
    """Become the parent of any descendant that outlives its own, even one that has left its process group."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _reaped(lines: dict[int, socket.socket]) -> list[tuple[socket.socket, int]]:
    """Takes out those that have ended, and ends what they have left."""
    statuses = [os.waitpid(pid, os.WNOHANG) for pid in lines]
    ended = [(lines.pop(pid), os.waitstatus_to_exitcode(status)) for pid, status in statuses if pid]
    while ended and (orphans := _children() - lines.keys()):
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return ended


def _children() -> set[int]:
    import psutil

    return {child.pid for child in psutil.Process().children()}


def _send(line: socket.socket, number: int) -> None:
    with suppress(OSError):
        line.sendall(f"{number}\n".encode())
