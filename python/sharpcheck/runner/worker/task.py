"""What a worker is asked to do: run a program, replay a trace, or run a port's original. It is sent as a pickle."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self, TypeAlias

from sharpcheck.model.options import DeviceChoice, Options
from sharpcheck.model.report import Problem
from sharpcheck.runner.worker.exchange import Exchange

if TYPE_CHECKING:
    from sharpcheck.engine.observers.observer import Observer


@dataclass(frozen=True)
class WorkerContext:
    """What an observer may need of the process that it is made in."""

    exchange: Exchange
    abort: Callable[[Sequence[Problem]], NoReturn]
    """Ends the run, with a report of what has been found so far."""
    calls_into: Callable[[str], bool]
    """Whether the program has any call of the class with this full name."""
    answerers: list[Callable[[str], None]] | None = None
    """Under the separate capture. What is added is given each request of SharpCheck.Distributed."""


MakeObserver: TypeAlias = Callable[[WorkerContext], "Observer"]
"""A function of a module, or a partial of one. It imports the observer, and with that torch, only when it is called."""


@dataclass(frozen=True)
class Server:
    """What a worker must load before its job comes. On Linux there is one fork server for each."""

    devices: DeviceChoice = "real"
    takes_turns: bool = False
    """The program runs in a process of its own, so the worker needs no .NET."""
    preloaded: tuple[str, ...] = ()
    """The features' modules."""
    labels: bool = False
    """Its GPUs are labelled ones. One that takes turns also has those if the virtual GPUs' library does not fit."""


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    options: Options
    observers: Sequence[MakeObserver] = ()
    server: Server = Server()
    directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @property
    @abstractmethod
    def program(self) -> str:
        """Its name in the report."""

    @abstractmethod
    def execute(self, exchange: Exchange) -> NoReturn:
        """In the worker, which by then has the task's directory and environment."""

    def observed_by(self, make: MakeObserver, *, first: bool = False) -> Self:
        return replace(self, observers=(make, *self.observers) if first else (*self.observers, make))
