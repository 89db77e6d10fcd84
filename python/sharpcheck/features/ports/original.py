"""Runs the original, unedited, as `python original.py` would, with a Follower listening.

This process runs nothing else, so PyTorch is patched wherever it has no hook.
"""

from __future__ import annotations

import functools
import os
import runpy
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.utils import data

from sharpcheck.features.ports import host_generators, redirection, request
from sharpcheck.features.ports.calls import CallMode
from sharpcheck.features.ports.follower import Follower
from sharpcheck.features.ports.host_draws import HostSupply, Request
from sharpcheck.features.ports.recorder import updates_of
from sharpcheck.features.ports.records import Failure, Place
from sharpcheck.features.ports.surroundings import Surroundings

if TYPE_CHECKING:
    from sharpcheck.features.ports.launching import Original

_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def run(task: Original) -> NoReturn:
    """Its standard output is the socket on which the port calls."""
    with socket.socket(fileno=os.dup(1)) as listener:
        nothing = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nothing, 1)
        os.close(nothing)
        line = Connection(listener.accept()[0].detach())
    surroundings = Surroundings(task.program, task.path)
    surroundings.prepare(task.path, task.options.arguments)
    follower = Follower(line, request.renamings(task.options.map), surroundings)
    listening = _Listening(follower, line, surroundings)
    redirection.redirect(task.scratch)
    failure = None
    try:
        with _Mode(listening):
            runpy.run_path(str(task.path), run_name="__main__")
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            failure = Failure(f"the original exited with {leaving.code!r}.")
    except BaseException as error:
        failure = _describe(error, surroundings)
    if listening.is_forked:
        os._exit(0 if failure is None else 1)
    if failure is None:
        # This is how Python waits for a program's threads, and tells idle pools to end.
        threading._shutdown()  # type: ignore[attr-defined]
    with suppress(OSError, ValueError):
        sys.stderr.flush()
    follower.end(failure)


def _describe(error: BaseException, surroundings: Surroundings) -> Failure:
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = f"the original threw {type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    return Failure(message, surroundings.last_own(lines))


class _Mode(CallMode):
    def __init__(self, listening: _Listening) -> None:
        super().__init__()
        self._listening = listening

    def make(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        listening = self._listening
        if listening.is_muted:
            return function(*args, **kwargs)
        with listening.follower.lock:
            return listening.follower.record(function, args, kwargs)


class _Listening:
    """Tells the follower of all that is not a call on tensors."""

    def __init__(self, follower: Follower, line: Connection, surroundings: Surroundings) -> None:
        self.follower, self._line, self._surroundings = follower, line, surroundings
        self.is_forked = False
        self._local = threading.local()
        os.register_at_fork(after_in_child=self._after_fork)
        self._watch_modules()
        self._watch_optimizers()
        self._watch_loaders()
        self._watch_threads()
        host_generators.patch(self._share_draw)
        # Compiled code makes no calls that could be seen.
        torch.compile = lambda model=None, **options: (lambda later: later) if model is None else model  # type: ignore[assignment]
        torch.jit._state.disable()

    @property
    def is_muted(self) -> bool:
        return self.is_forked or getattr(self._local, "is_muted", False)

    @contextmanager
    def _muted(self, is_muted: bool = True) -> Iterator[None]:
        before, self._local.is_muted = self.is_muted, is_muted
        try:
            yield
        finally:
            self._local.is_muted = before

    def _tell(self, news: Callable[[Place | None], object]) -> None:
        if not self.is_muted:
            with self.follower.lock, self.follower.guarded():
                news(self.follower.locate()[0])

    def _share_draw(self, make: Callable[[], Any], replace: Callable[[HostSupply, Request, Any], Any]) -> Any:
        site = None if self.is_muted else self._surroundings.drawing_site()
        if site is None:
            return make()
        # One method of a generator calls others.
        with self._muted():
            results = [make()]

        def hand_over(place: Place | None) -> None:
            self.follower.close_step()
            results.append(
                replace(self.follower.host_supply, Request(site, place, self.follower.is_training()), results[0])
            )

        self._tell(hand_over)
        return results[0] if results[-1] is None else results[-1]

    def _after_fork(self) -> None:
        self.is_forked = True
        self._line.close()

    def _after(self, owner: type, name: str, news: Callable[[Any, Place | None], object]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def watched(receiver: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(receiver, *args, **kwargs)
            self._tell(functools.partial(news, receiver))
            return result

        setattr(owner, name, watched)

    def _watch_modules(self) -> None:
        follower = self.follower

        def add(module: nn.Module, place: Place | None) -> None:
            follower.inventory.add_module(module, type(module).__name__, place)

        self._after(nn.Module, "__init__", add)
        self._after(nn.Module, "__setstate__", add)
        nn.modules.module.register_module_parameter_registration_hook(
            lambda _, __, weight: self._tell(functools.partial(follower.add_parameter, weight))
        )
        self._after(nn.Module, "train", follower.set_mode)
        self._after(nn.Module, "zero_grad", lambda module, place: follower.clear_grads(module.parameters(), place))

    def _watch_optimizers(self) -> None:
        follower, inventory = self.follower, self.follower.inventory

        def cleared(optimizer: Optimizer, place: Place | None) -> None:
            follower.clear_grads((each for group in optimizer.param_groups for each in group["params"]), place)

        def scheduled(scheduler: lr_scheduler.LRScheduler, place: Place | None) -> None:
            schedule = inventory.schedule_of(scheduler.optimizer, place)
            schedule.scheduler_made, schedule.rate_set = schedule.scheduler_made or place, place

        self._after(Optimizer, "__init__", inventory.schedule_of)
        self._after(Optimizer, "zero_grad", cleared)
        for kind in vars(lr_scheduler).values():
            if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler) and "step" in vars(kind):
                self._after(kind, "step", scheduled)
        # The public hooks would not tell of a step that throws, and cannot tell a wrapper's step from the inner one.
        profiled = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(lambda step: profiled(self._watched_step(step)))  # type: ignore[method-assign, assignment]

    def _watched_step(self, step: Callable[..., Any]) -> Callable[..., Any]:
        follower = self.follower

        @functools.wraps(step)
        def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if self.is_muted:
                return step(optimizer, *args, **kwargs)
            closure = args[0] if args else kwargs.get("closure")
            if has_closure := callable(closure):
                heard = self._muted(False)(closure)
                args, kwargs = ((heard, *args[1:]), kwargs) if args else (args, kwargs | {"closure": heard})
            self._tell(
                lambda place: follower.begin_step(
                    updates_of(optimizer, follower.inventory, place), has_closure=has_closure
                )
            )
            with self._muted():
                result = step(optimizer, *args, **kwargs)
            self._tell(lambda _: follower.end_step())
            return result

        return watched

    def _watch_loaders(self) -> None:
        iterator_class = data.dataloader._BaseDataLoaderIter
        next_index: Callable[[Any], Any] = iterator_class._next_index

        def get_iterator(loader: data.DataLoader[Any]) -> Any:
            # Workers would fetch ahead, and draw where nobody listens. The batches are the same without them.
            loader.num_workers, loader.timeout = 0, 0
            with self._muted():
                iterator = data.dataloader._SingleProcessDataLoaderIter(loader)
            vars(iterator)["order"] = [] if isinstance(loader.sampler, _SHUFFLERS) and loader.batch_sampler else None
            return iterator

        def choose_rows(iterator: Any) -> Any:
            with self._muted():
                rows = next_index(iterator)

            def replace_rows(_: object) -> None:
                size, is_first = len(iterator._dataset), not iterator._num_yielded
                rows[:] = self.follower.batch([int(row) for row in rows], size, iterator.order, is_first)

            if vars(iterator).get("order") is not None:
                self._tell(replace_rows)
            return rows

        data.DataLoader._get_iterator = get_iterator  # type: ignore[method-assign, assignment]
        iterator_class._next_index = choose_rows  # type: ignore[method-assign]

    def _watch_threads(self) -> None:
        start = threading.Thread.start

        def start_in_mode(thread: threading.Thread) -> None:
            own_run = thread.run

            def run_in_mode() -> None:
                with _Mode(self):
                    own_run()

            thread.run = run_in_mode  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = start_in_mode  # type: ignore[method-assign, assignment]
