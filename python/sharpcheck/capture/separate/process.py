"""Starts the process in which the program runs. SeparateProcess.cs is its other side."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy

from sharpcheck.capture.bridge import files
from sharpcheck.capture.program.built import Built, EntryPoint
from sharpcheck.model.options import Options
from sharpcheck.system import devices, libraries, pipes, processes
from sharpcheck.system.devices import pointers

_WINDOW_BYTES = 8 << 20
_FOR_THE_RUNTIME = processes.RUNS_A_PROGRAM | processes.TAKES_TURNS


class ProgramProcess:
    def __init__(
        self, built: Built, entry: EntryPoint | None, options: Options, folder: Path, progress: dict[str, object]
    ) -> None:
        """`folder` takes its files. `progress` says where it is to keep its place in the source."""
        is_real = options.devices == "real"
        gpus = None if is_real else devices.library_for(built.version.libtorch, built.libtorch[0].parent)
        self.has_virtual_gpus = gpus is not None
        messages, their_messages = pipes.wide_pipe()
        (their_answers, self._answers), (lifeline, self._lifeline) = os.pipe(), os.pipe()
        self.messages = open(messages, "rb")  # noqa: PTH123, SIM115
        # Written out, so that a full disk is an error now, and not a crash later.
        (window := folder / "window").write_bytes(bytes(_WINDOW_BYTES if options.oracle else 1))
        self.window = numpy.memmap(window, mode="r").view(numpy.ndarray)
        theirs = {"messages": their_messages, "answers": their_answers, "lifeline": lifeline}
        settings = {name: value for name, value in _FOR_THE_RUNTIME.items() if name not in os.environ}
        hidden = [name for name in settings if name.startswith("DOTNET_")]
        settings |= (searched := libraries.searching_beside(built.libtorch[0]))
        request = {
            **{name: pipes.bequeath(descriptor) for name, descriptor in theirs.items()},
            "window": str(window),
            "hidden_variables": [*hidden, *searched.keys() - os.environ.keys()],
            "libtorch": list(map(str, built.libtorch)),
            "virtual_gpus": gpus and str(gpus),
            "gpu_count": options.devices,
            "pointer_guard": str(pointers.library()) if gpus and options.devices else None,
            "pointer_exit_code": pointers.TOUCHED_EXIT_CODE,
            "torchsharp": str(built.torchsharp.assembly),
            "native": str(libraries.loadable_torchsharp(built.torchsharp.native, folder)),
            "references": built.references,
            "oracle": options.oracle,
            "lending_folder": None if options.ranks is None else str(folder),
            "progress": progress,
            "folder": str(built.folder),
            "arguments": list(options.arguments),
            "runner": entry and entry.runner,
            "request": entry and entry.request,
        }
        (path := folder / "request.json").write_text(json.dumps(request))
        self._process = subprocess.Popen(
            _command(path), stdin=0, stdout=1, stderr=2, close_fds=False, env=os.environ | settings
        )
        for descriptor in theirs.values():
            os.close(descriptor)

    def answer(self, wants_stack: bool = False, exposes_memory: bool = False, only_reads: bool = False) -> None:
        """Lets it go on. If it has died, the next read says so.

        `exposes_memory` says that the program can now write to this event's tensors through a pointer, and
        `only_reads` that the call which begins should write none.
        """
        try:
            os.write(self._answers, bytes([wants_stack + 2 * exposes_memory + 4 * only_reads]))
        except OSError:
            return

    def wait(self) -> int:
        return self._process.wait()


def _command(request: Path) -> Sequence[Path | str]:
    host = files.built_file(files.HOST / "SharpCheck.Host.dll")
    return files.find_dotnet(), "exec", "--depsfile", host.with_name("Separate.deps.json"), host, request
