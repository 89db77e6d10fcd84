"""The twin of one call, run a stretch at a time: up to each callback, and then to its end."""

import copy
import dis
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import torch

from sharpcheck.engine.mapping import Effect, Rule, overlap
from sharpcheck.engine.twins import twin_globals as shared
from sharpcheck.engine.twins.coroutine import Coroutine, Finished, Paused, Raised, State, attempt
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.insides import Insides
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import overwrite, tensors_in
from sharpcheck.model import events
from sharpcheck.system import devices

# PyTorch refuses input with these. Any other exception that it does not raise on purpose is the mapping's fault.
_REFUSALS = (RuntimeError, ValueError, IndexError, AssertionError, ArithmeticError)
# PyTorch leaves a stub that throws. What it had removed by 2.10, TorchSharp's libtorch lacks too.
_HAS_LATER_REMOVALS = torch.__version__ >= "2.11"
_UNFINISHED = Raised(Unmapped("the program has ended in the middle of it"))
_UNTIMED = 0.0, 0.0


class TwinCall:
    state: State
    positions_after: shared.Positions
    insides: Insides | None = None
    is_deferred = False
    """Then its state is known only at the next event."""
    on_deferred_end: Callable[["TwinCall"], None] | None = None

    def __init__(self, rule: Rule, invocation: Invocation, is_inline: bool = False, may_defer: bool = False) -> None:
        """`is_inline` says that the call is known not to call back, and `may_defer` that C# is about to make it."""
        self.rule, self.invocation = rule, invocation
        twin_globals = self._twin_globals = invocation.twin_globals
        self._coroutine = None if is_inline or not rule.calls_back(invocation) else Coroutine()
        self.positions_before = twin_globals.positions()
        if twin_globals.platform.has_other_kernels and rule.effect is Effect.COMPUTE:
            self.insides = Insides(invocation)
        if self._coroutine is None and self.insides is None and twin_globals.is_in_force(invocation.modes):
            if may_defer and twin_globals.defer is not None and self._is_worth_deferring:
                self.is_deferred, self.state, self.positions_after = True, _UNFINISHED, self.positions_before
                twin_globals.defer(self._run_deferred)
                return
            state = self._run_timed()
        else:
            with twin_globals.process_state():
                state = self._coroutine.start(self._run_watched) if self._coroutine else attempt(self._run_watched)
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
    def _is_worth_deferring(self) -> bool:
        """A first call is slow in any case, so it takes two to tell."""
        earlier, latest = self._twin_globals.durations.get(self.invocation.site, _UNTIMED)
        return earlier > overlap.LEAST_SECONDS < latest and overlap.can_overlap(self.rule, self.invocation)

    @property
    def is_short(self) -> bool:
        return self._twin_globals.durations.get(self.invocation.site, _UNTIMED)[1] <= overlap.LEAST_SECONDS

    @property
    def generators(self) -> list[torch.Generator]:
        """Those that it is given."""
        return [value for value in self.invocation.inputs if isinstance(value, torch.Generator)]

    @property
    def has_drawn_by_default(self) -> bool:
        """From a default generator that the program shares."""
        return not shared.same_positions(self.positions_before, self.positions_after)

    @property
    def draws(self) -> bool:
        return bool(self.generators) or self.has_drawn_by_default or self._twin_globals.draws_elsewhere

    @property
    def is_drawn_otherwise(self) -> bool:
        """Whether its latest stretch has drawn numbers that the program's need not equal."""
        if self._twin_globals.draws_elsewhere:
            return True
        if self.insides is None or not self.insides.may_draw_otherwise:
            return False
        # No release explains that only one side draws.
        has_program_drawn = not shared.same_positions(self.positions_before, self._twin_globals.positions())
        return bool(self.generators) or (self.has_drawn_by_default and has_program_drawn)

    @property
    def is_in_step(self) -> bool:
        """Whether both sides have drawn from the same generators, and left them in the same places."""
        twin_globals = self._twin_globals
        return not twin_globals.draws_elsewhere and shared.same_positions(
            self.positions_after, twin_globals.positions()
        )

    def with_programs_masks(self) -> "TwinCall":
        """At the end of a stretch, when the generator shows in which of two ways an old libtorch draws its masks."""
        insides, twin_globals = self.insides, self._twin_globals
        if insides is None or not insides.may_use_mkl or not self.is_drawn_otherwise:
            return self
        if self.is_in_step or twin_globals.draws_elsewhere:
            return self
        twin_globals.draws_as_mkl = not twin_globals.draws_as_mkl
        if not self.is_inline or any(each.is_given_source and each.is_in_place for each in insides.dropouts):
            return self
        for buffer, before in insides.buffers:
            overwrite(buffer, before)
        now = twin_globals.positions()
        shared.rewind(self.positions_before)
        again = TwinCall(self.rule, self.invocation, is_inline=True)
        shared.rewind(now)
        return again

    def resume(self, result: Any) -> None:
        coroutine = self._coroutine
        assert coroutine is not None
        if self.insides is not None:
            self.insides.begin_stretch()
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

    def rerun(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """Make the call again, with the same draws, on copies that `convert` makes of its inputs."""
        other = copy.copy(self.invocation)
        other.receiver = _converted(other.receiver, convert)
        other.arguments = [replace(each, value=_converted(each.value, convert)) for each in other.given]
        now = self._twin_globals.positions()
        shared.rewind(self.positions_before)
        try:
            with (
                self._twin_globals.process_state(),
                self._twin_globals.thread_state(replace(other.modes, grad=False)),
                Insides(other) if self.insides else nullcontext(),
            ):
                return self._twin_globals.run(self.rule, other)
        finally:
            shared.rewind(now)

    def _run_timed(self) -> State:
        twin_globals, site, start = self._twin_globals, self.invocation.site, perf_counter()
        try:
            state: State = Finished(twin_globals.run(self.rule, self.invocation))
        except Exception as error:
            return Raised(error)
        if twin_globals.defer is not None:
            twin_globals.durations[site] = twin_globals.durations.get(site, _UNTIMED)[1], perf_counter() - start
        return state

    def _run_deferred(self) -> None:
        state = self._run_timed()
        self.state = Raised(_classify(state.error)) if type(state) is Raised else state
        if self.on_deferred_end is not None:
            self.on_deferred_end(self)

    def _run_watched(self) -> Any:
        with self.insides or nullcontext():
            return self._run()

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


def _converted(value: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return convert(value.detach())
    if isinstance(value, torch.distributions.Distribution):
        other = copy.copy(value)
        vars(other).update({name: _converted(each, convert) for name, each in vars(value).items()})
        return other
    if isinstance(value, torch.nn.Module):
        copies = {id(each): convert(each.detach()) for each in tensors_in(value)}
        copies |= {id(each): torch.nn.Parameter(copies[id(each)], False) for each in value.parameters()}
        return copy.deepcopy(value, copies)
    return type(value)(_converted(each, convert) for each in value) if type(value) in (list, tuple) else value


def _is_raised_by_pytorch(error: Exception) -> bool:
    """By a `raise` statement in its Python code. A missing attribute is how it says that a name is not its own."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or isinstance(error, AttributeError):
        return False
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and last.tb_frame.f_globals.get("__name__", "").startswith(("torch.", "torchvision."))


def _classify(error: Exception) -> Exception:
    if isinstance(error, Unmapped):
        return error
    if devices.is_unsupported(str(error)):
        return Unmapped(str(error).splitlines()[0])
    if _HAS_LATER_REMOVALS and "is now removed" in str(error):
        return Unmapped("this version of PyTorch has removed it")
    if isinstance(error, _REFUSALS) or _is_raised_by_pytorch(error):
        return error
    return Unmapped(
        f"the mapping does not fit this overload ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
    )
