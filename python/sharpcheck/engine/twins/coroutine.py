"""Runs a twin call that can pause where PyTorch calls back, so that the program's own code runs only once.

A thread is used, because the pause may be deep inside `backward`, and may be resumed from another thread.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sharpcheck.engine.twins.errors import Unmapped


@dataclass(frozen=True, eq=False)
class Paused:
    """PyTorch wants the program's callback. `receiver` is the C# object whose override that is, if it is known."""

    key: str
    arguments: Sequence[Any]
    receiver: int | None


@dataclass(slots=True, eq=False)
class Finished:
    result: Any


@dataclass(frozen=True, eq=False)
class Raised:
    error: Exception


State: TypeAlias = Paused | Finished | Raised


class _Abandon(BaseException):
    """Unwinds a paused call. No `except Exception` in PyTorch stops it."""


class _Runner(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="sharpcheck twin", daemon=True)
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[State] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        while True:
            self.outbox.put(attempt(self.inbox.get()))


_idle: list[_Runner] = []


def attempt(function: Callable[[], Any]) -> Finished | Raised:
    try:
        return Finished(function())
    except _Abandon:
        return Raised(Unmapped("the twin's call was abandoned"))
    except Exception as error:
        return Raised(error)


def call_program(key: str, arguments: Sequence[Any], receiver: int | None = None) -> Any:
    """Called by a twin in place of the program's code. Returns the twin of what that code returned."""
    runner = threading.current_thread()
    if not isinstance(runner, _Runner):
        raise Unmapped("PyTorch calls the program back here, which the mapping does not expect")
    runner.outbox.put(Paused(key, arguments, receiver))
    answer = runner.inbox.get()
    if isinstance(answer, _Abandon):
        raise answer
    return answer


class Coroutine:
    def __init__(self) -> None:
        self._runner = _idle.pop() if _idle else _Runner()

    def start(self, function: Callable[[], Any]) -> State:
        return self.resume(function)

    def resume(self, answer: Any) -> State:
        self._runner.inbox.put(answer)
        state = self._runner.outbox.get()
        if not isinstance(state, Paused):
            _idle.append(self._runner)
        return state

    def abandon(self) -> None:
        while isinstance(self.resume(_Abandon()), Paused):
            pass
