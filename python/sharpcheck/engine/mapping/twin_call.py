"""The twin of one call, run a stretch at a time: up to each callback, and then to its end."""

import copy
import dis
from dataclasses import replace
from types import ModuleType
from typing import Any, Self

import torch

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.twins import twin_globals as shared
from sharpcheck.engine.twins.coroutine import Coroutine, Finished, Paused, Raised, State, attempt
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model import events
from sharpcheck.system import devices

# PyTorch refuses input with these. Any other exception that it does not raise on purpose is the mapping's fault.
_REFUSALS = (RuntimeError, ValueError, IndexError, AssertionError, ArithmeticError)


class TwinCall:
    state: State
    positions_after: shared.Positions

    def __init__(self, rule: Rule, invocation: Invocation, is_inline: bool = False) -> None:
        """`is_inline` says that the call is known not to call back."""
        self.rule, self.invocation = rule, invocation
        twin_globals = self._twin_globals = invocation.twin_globals
        self._coroutine = None if is_inline or not rule.calls_back(invocation) else Coroutine()
        self.positions_before = twin_globals.positions()
        if self._coroutine is None and twin_globals.is_in_force(invocation.modes):
            try:
                state: State = Finished(twin_globals.run(rule, invocation))
            except Exception as error:
                state = Raised(error)
        else:
            with twin_globals.process_state():
                state = self._coroutine.start(self._run) if self._coroutine else attempt(self._run)
        self._end_stretch(state)

    @classmethod
    def finished(
        cls, rule: Rule, invocation: Invocation, result: Any, before: shared.Positions, after: shared.Positions
    ) -> Self:
        """One that has been made elsewhere, after which the generators were put back."""
        call = cls.__new__(cls)
        call.rule, call.invocation, call._twin_globals, call._coroutine = (
            rule,
            invocation,
            invocation.twin_globals,
            None,
        )
        call.state, call.positions_before, call.positions_after = Finished(result), before, after
        return call

    @property
    def is_inline(self) -> bool:
        return self._coroutine is None

    @property
    def generators(self) -> list[torch.Generator]:
        """Those that it is given."""
        return [value for value in self.invocation.inputs if isinstance(value, torch.Generator)]

    @property
    def draws(self) -> bool:
        has_moved = not shared.same_positions(self.positions_before, self.positions_after)
        return bool(self.generators) or has_moved or self.invocation.twins.takes_draws

    def resume(self, result: Any) -> None:
        coroutine = self._coroutine
        assert coroutine is not None
        self.positions_before = self._twin_globals.positions()
        with self._twin_globals.process_state():
            state = coroutine.resume(result)
        self._end_stretch(state)

    def abandon(self, reason: str) -> None:
        if self._coroutine is not None and isinstance(self.state, Paused):
            self._coroutine.abandon()
        self.state = Raised(Unmapped(reason))

    def redraw(self, seed: int) -> Any:
        """Make the call again from another seed. It may change the twins of its arguments."""
        positions = self._twin_globals.positions() | {generator: generator.get_state() for generator in self.generators}
        for generator in positions:
            generator.manual_seed(seed)
        try:
            with self._twin_globals.process_state():
                return self._run(events.Modes(grad=False, inference=self.invocation.modes.inference))
        finally:
            shared.rewind(positions)

    def rerun_in_float64(self) -> Any:
        """Make the call again on wider copies of its inputs."""
        wide = copy.copy(self.invocation)
        wide.receiver = _widened(wide.receiver)
        wide.arguments = [replace(argument, value=_widened(argument.value)) for argument in wide.given]
        with self._twin_globals.process_state(), self._twin_globals.thread_state(replace(wide.modes, grad=False)):
            return self._twin_globals.run(self.rule, wide)

    def _run(self, modes: events.Modes | None = None) -> Any:
        self.invocation.arguments = list(self.invocation.given)
        with self._twin_globals.thread_state(modes or self.invocation.modes):
            return self._twin_globals.run(self.rule, self.invocation)

    def _end_stretch(self, state: State) -> None:
        """The generators are put back, so that the C# call draws the same numbers."""
        self.positions_after = self._twin_globals.positions()
        if self.positions_after is not self.positions_before:
            shared.rewind(self.positions_before, self.positions_after)
        self.state = Raised(_classify(state.error)) if type(state) is Raised else state


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        wide = (
            torch.promote_types(value.dtype, torch.float64) if value.is_floating_point() or value.is_complex() else None
        )
        return value.detach().to(dtype=wide, copy=True)
    if isinstance(value, torch.distributions.Distribution):
        wider = copy.copy(value)
        vars(wider).update({name: _widened(each) for name, each in vars(value).items()})
        return wider
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).double()
    return type(value)(map(_widened, value)) if type(value) in (list, tuple) else value


def _is_raised_by_pytorch(error: Exception) -> bool:
    """By a `raise` statement in its Python code. A missing attribute is how it says that a name is not its own."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, AttributeError):
        return False
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and last.tb_frame.f_globals.get("__name__", "").startswith("torch.")


def _classify(error: Exception) -> Exception:
    if isinstance(error, Unmapped):
        return error
    if devices.is_unsupported(str(error)):
        return Unmapped(str(error).splitlines()[0])
    if isinstance(error, AttributeError) and isinstance(error.obj, torch.Tensor | ModuleType):
        return Unmapped(f"PyTorch {torch.__version__} has no {error.name}")
    if isinstance(error, _REFUSALS) or _is_raised_by_pytorch(error):
        return error
    return Unmapped(
        f"the mapping does not fit this overload ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
    )
