"""Decides when running workers are to be stopped."""

import math
import os
import time
from collections.abc import Sequence

from sharpcheck.model.options import Options
from sharpcheck.runner.worker import standard_input, streams
from sharpcheck.runner.worker.exchange import WorkerProgress
from sharpcheck.system import interruption, memory

STALL_SECONDS = 600
"""With no timeout, this long without a call into TorchSharp is taken for a hang."""
_AWAITS_INPUT = (
    f" It may be waiting for standard input, a pipe that is still open. If it needs none, add < {os.devnull}."
)


class Limits:
    def __init__(self, options: Options, output: streams.Destination) -> None:
        self._options, self._output = options, output
        self._started = self._moved = time.monotonic()
        self._calls: object = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def broken_by(self, processes: Sequence[int], progress: Sequence[WorkerProgress]) -> str | None:
        """The problem's message, if a limit has been reached."""
        options, now = self._options, time.monotonic()
        if (calls := [(each.calls, each.waiting) for each in progress]) != self._calls:
            self._calls, self._moved = calls, now
        if options.oracle and now - self._moved > standard_input.PATIENCE_SECONDS:
            standard_input.give_up_if_silent()
        if self.seconds > (options.timeout or math.inf):
            late = f"the program did not end within {options.timeout:g} seconds. Give it more time with --timeout."
            return late + _AWAITS_INPUT * (now - self._moved > 1 and standard_input.is_awaited())
        if options.timeout is None and options.oracle and now - self._moved > STALL_SECONDS:
            still = f"the program has made no call for {STALL_SECONDS} seconds. If it needs longer, give --timeout."
            return still + _AWAITS_INPUT * standard_input.is_awaited()
        if options.max_memory is not None and sum(map(memory.held_by_family, processes)) > options.max_memory:
            return f"the program took more than {memory.describe(options.max_memory)}. Give it more with --max-memory."
        if self._output.is_flooded:
            most = f"{memory.describe(streams.MOST_BYTES)} or {streams.MOST_LINES:,} lines"
            return f"the program wrote more than {most} of output. Have it write less, or to a file."
        return interruption.reason()
