"""Runs the original, unedited, as `python original.py` would, with an OriginalRecorder attached.

This process runs nothing else, so PyTorch is patched wherever it has no hook.
"""

from __future__ import annotations

import functools
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer, lr_scheduler
from torch.utils import data

from sharpcheck.features.ports import request
from sharpcheck.features.ports.in_original import redirection
from sharpcheck.features.ports.in_original.recorder import OriginalRecorder
from sharpcheck.features.ports.in_original.user_code import UserCode
from sharpcheck.features.ports.randomness import host_generators
from sharpcheck.features.ports.randomness.host_draws import DrawRequest, HostDrawSupply
from sharpcheck.features.ports.recording.calls import CallMode
from sharpcheck.features.ports.records import Location
from sharpcheck.model.options import Options
from sharpcheck.model.report import Problem
from sharpcheck.system import console, processes, sockets

_SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def run(name: str, path: Path, scratch: Path, options: Options) -> NoReturn:
    console.allow_any_text()
    connection = sockets.accept_in(scratch)
    user_code = UserCode(name, path)
    user_code.prepare(path, options.arguments)
    printed = (scratch / "output").open(encoding="utf-8", errors="replace")
    recorder = OriginalRecorder(connection, request.map_entries(options.map), user_code, printed)
    hooks = _Hooks(recorder, connection, user_code)
    redirection.redirect(scratch, lambda: hooks.is_forked or recorder.await_port())
    failure = None
    try:
        with _OriginalMode(hooks):
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            failure = Problem(f"the original exited with {leaving.code!r}.", file=name)
    except BaseException as error:
        failure = _describe(error, name, user_code)
    if hooks.is_forked:
        os._exit(0 if failure is None else 1)
    if failure is None:
        # This is how Python waits for a program's threads, and tells idle pools to end.
        threading._shutdown()  # type: ignore[attr-defined]
    with suppress(OSError, ValueError):
        sys.stderr.flush()
    recorder.end(failure)


def _describe(error: BaseException, name: str, user_code: UserCode) -> Problem:
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = f"the original threw {type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    place = user_code.last_own(lines)
    return Problem(message, place.line, file=place.file) if place else Problem(message, file=name)


class _OriginalMode(CallMode):
    def __init__(self, hooks: _Hooks) -> None:
        super().__init__()
        self._hooks = hooks

    def make(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks = self._hooks
        if hooks.is_muted:
            return function(*args, **kwargs)
        with hooks.recorder.lock:
            return hooks.recorder.record(function, args, kwargs)


class _Hooks:
    """Tells the recorder of all that is not a call on tensors."""

    def __init__(self, recorder: OriginalRecorder, connection: Connection, user_code: UserCode) -> None:
        self.recorder, self._connection, self._user_code = recorder, connection, user_code
        self.is_forked = False
        self._local = threading.local()
        processes.after_fork(self._after_fork)
        self._watch_modules()
        self._watch_optimizers()
        self._watch_loaders()
        self._watch_threads()
        host_generators.patch(self._share_draw)
        # Compiled code makes no calls that could be seen.
        torch.compile = lambda model=None, **_: (lambda later: later) if model is None else model  # type: ignore[assignment]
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

    def _notify(self, record: Callable[[Location | None], object]) -> None:
        if not self.is_muted:
            with self.recorder.lock, self.recorder.guarded():
                record(self.recorder.locate()[0])

    def _share_draw(self, make: Callable[[], Any], replace: Callable[[HostDrawSupply, DrawRequest, Any], Any]) -> Any:
        site = None if self.is_muted else self._user_code.drawing_site()
        if site is None:
            return make()
        # One method of a generator calls others.
        with self._muted():
            results = [make()]

        def hand_over(place: Location | None) -> None:
            self.recorder.await_port()
            self.recorder.close_step()
            results.append(
                replace(self.recorder.host_supply, DrawRequest(site, place, self.recorder.is_training()), results[0])
            )

        self._notify(hand_over)
        return results[0] if results[-1] is None else results[-1]

    def _after_fork(self) -> None:
        self.is_forked = True
        self._connection.close()

    def _after(self, owner: type, name: str, record: Callable[[Any, Location | None], object]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def watched(receiver: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(receiver, *args, **kwargs)
            self._notify(functools.partial(record, receiver))
            return result

        setattr(owner, name, watched)

    def _watch_modules(self) -> None:
        recorder = self.recorder

        def add(module: nn.Module, place: Location | None) -> None:
            recorder.inventory.add_module(module, type(module).__name__, place)

        self._after(nn.Module, "__init__", add)
        self._after(nn.Module, "__setstate__", add)
        nn.modules.module.register_module_parameter_registration_hook(
            lambda _, __, weight: self._notify(functools.partial(recorder.add_parameter, weight))
        )
        self._after(nn.Module, "train", recorder.set_mode)
        self._after(nn.Module, "zero_grad", lambda module, place: recorder.clear_grads(module.parameters(), place))

    def _watch_optimizers(self) -> None:
        recorder, inventory = self.recorder, self.recorder.inventory

        def cleared(optimizer: Optimizer, place: Location | None) -> None:
            recorder.clear_grads((each for group in optimizer.param_groups for each in group["params"]), place)

        def scheduled(scheduler: lr_scheduler.LRScheduler, place: Location | None) -> None:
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
        recorder = self.recorder

        @functools.wraps(step)
        def watched(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if self.is_muted:
                return step(optimizer, *args, **kwargs)
            closure = args[0] if args else kwargs.get("closure")
            if has_closure := callable(closure):
                heard = self._muted(False)(closure)
                args, kwargs = ((heard, *args[1:]), kwargs) if args else (args, kwargs | {"closure": heard})
            updates_of = functools.partial(recorder.inventory.updates_of, optimizer)
            self._notify(lambda place: recorder.begin_step(updates_of(place), has_closure=has_closure))
            with self._muted():
                result = step(optimizer, *args, **kwargs)
            self._notify(lambda _: recorder.end_step())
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
                rows[:] = self.recorder.batch([int(row) for row in rows], size, iterator.order, is_first)

            if vars(iterator).get("order") is not None:
                self._notify(replace_rows)
            return rows

        data.DataLoader._get_iterator = get_iterator  # type: ignore[method-assign, assignment]
        iterator_class._next_index = choose_rows  # type: ignore[method-assign]

    def _watch_threads(self) -> None:
        start = threading.Thread.start

        def start_in_mode(thread: threading.Thread) -> None:
            own_run = thread.run

            def run_in_mode() -> None:
                with _OriginalMode(self):
                    own_run()

            thread.run = run_in_mode  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = start_in_mode  # type: ignore[method-assign, assignment]
