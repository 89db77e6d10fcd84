"""Talks to the compiler process, which is started when it is first needed and ends with this one."""

import json
import os
import queue
import threading
from typing import Any

from sharpcheck.capture.bridge import files
from sharpcheck.model.errors import OWN_FAULT, InstallationError, UsageError
from sharpcheck.system import interruption, processes

PATIENCE_SECONDS = 300
# A young heap that is used again is quicker than new pages from the kernel.
_SETTINGS = {"DOTNET_GCgen0size": "0x1000000", **processes.QUICK_START}

_lock = threading.Lock()
_processes: dict[int, processes.Process] = {}


def ask(service: str, request: object) -> Any:
    """Call the static `Serve` of a class of the host, such as `Compiling.SourceBuilder`. Both ways it is JSON."""
    with _lock:
        process = _running()
        try:
            line = _exchange(process, json.dumps({"service": service, "request": request}))
        except BaseException:
            # Its answer would be taken for that of the next request.
            process.stop()
            raise
    reply = json.loads(line)
    if "refusal" in reply:
        raise UsageError(reply["refusal"])
    if "fault" in reply:
        raise InstallationError(f"{OWN_FAULT}\n{reply['fault']}")
    return reply["answer"]


def _running() -> processes.Process:
    process = _processes.get(os.getpid())
    if process is None or process.poll() is not None:
        host = files.built_file(files.HOST / "SharpCheck.Host.dll")
        process = _processes[os.getpid()] = processes.start_dotnet([files.find_dotnet(), host], None, **_SETTINGS)
    return process


def _exchange(process: processes.Process, request: str) -> bytes:
    assert process.stderr is not None
    # On a thread, since on Windows Ctrl-C does not end a read.
    answers = queue.SimpleQueue[bytes]()
    threading.Thread(target=lambda: answers.put(_answer_to(request, process)), daemon=True).start()
    try:
        if line := interruption.next_of(answers, PATIENCE_SECONDS):
            return line
    except TimeoutError:
        raise _given_up() from None
    said = process.stderr.read(2000).decode(errors="replace").strip()
    if said.startswith("Stack overflow"):
        raise UsageError("the program is nested too deeply for the compiler. Split its deepest expression.")
    if processes.has_crashed(process.wait()):
        raise _given_up()
    raise InstallationError(f".NET 10 could not be started. Install it, and point DOTNET_ROOT at it.\n{said}")


def _given_up() -> UsageError:
    return UsageError(f"the compiler gave up, or took over {PATIENCE_SECONDS} seconds. Make the program smaller.")


def _answer_to(request: str, process: processes.Process) -> bytes:
    assert process.stdin is not None and process.stdout is not None
    try:
        process.stdin.write(f"{request}\n".encode())
        process.stdin.flush()
        return bytes(process.stdout.readline())
    except OSError:
        return b""
