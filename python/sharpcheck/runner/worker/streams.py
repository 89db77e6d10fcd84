"""The standard streams of a job's workers. What a checked program writes is passed on as text, and has a limit."""

import codecs
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from sharpcheck.model.options import Options
from sharpcheck.report import escaping
from sharpcheck.runner.worker.native_stacks import StackFilter
from sharpcheck.runner.worker.terminal import Terminal

MOST_BYTES = 64 << 20
MOST_LINES = 1_000_000
_LAST_WORDS = {b"Stack overflow.": "a stack overflow", b"Process terminated.": "Environment.FailFast"}


@dataclass
class Destination:
    streams: Sequence[int | None]
    """Input, output and error. For None, each worker gets all of this process's standard input."""
    is_programs_own: bool = False
    """Nothing is escaped or limited, and the terminal can be read."""
    terminal: Terminal = field(default_factory=Terminal)
    captured: str | None = None
    """Their output, once the block has ended, if it was to be captured."""
    crash: str | None = None
    """What .NET has given as its reason for ending a process."""
    bytes_written: int = 0
    lines_written: int = 0
    _finish: Callable[[], object] = lambda: None

    @property
    def is_flooded(self) -> bool:
        return not self.is_programs_own and (self.bytes_written > MOST_BYTES or self.lines_written > MOST_LINES)

    def drain(self) -> None:
        """Once the workers have ended, wait for the last of what they wrote."""
        self._finish()


@contextmanager
def destination(options: Options) -> Iterator[Destination]:
    sys.stdout.flush()
    made, kept = Destination([]), list[bytes]()
    with ExitStack() as stack:
        made._finish = stack.close
        # `run` stands in for `dotnet run`, and leaves the streams to the program.
        made.is_programs_own = not options.oracle and options.output == "stdout"
        show = partial(made.terminal.write, 2) if made.is_programs_own else _as_text(made.terminal, 2)
        stacks = StackFilter()
        errors = output = stack.enter_context(_relay(made, lambda data: show(stacks.passed(data))))
        if made.is_programs_own:
            output = 1
        elif options.output != "stderr":
            output = stack.enter_context(
                _relay(made, kept.append if options.output == "capture" else _as_text(made.terminal, 1))
            )
        made.streams = [None, output, errors]
        yield made
    made.captured = b"".join(kept).decode(errors="replace") if options.output == "capture" else None


@contextmanager
def _relay(counted: Destination, deliver: Callable[[bytes], None]) -> Iterator[int]:
    """Gives the descriptor to write to. The last delivery is empty."""
    reading, writing = os.pipe()

    def pump() -> None:
        with open(reading, "rb", buffering=0) as pipe:  # noqa: PTH123
            for data in iter(partial(pipe.read, 1 << 16), b""):
                deliver(data)
                counted.bytes_written += len(data)
                counted.lines_written += data.count(b"\n")
                counted.crash = next((name for words, name in _LAST_WORDS.items() if words in data), counted.crash)
        deliver(b"")

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    try:
        yield writing
    finally:
        os.close(writing)
        # After an exception, a worker that has yet to be stopped may still hold the pipe.
        thread.join(1 if sys.exception() else None)


def _as_text(terminal: Terminal, descriptor: int) -> Callable[[bytes], None]:
    decoder, output = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace"), escaping.Output()
    return lambda data: terminal.write(descriptor, output.escaped(decoder.decode(data)).encode())
