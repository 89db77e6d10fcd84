"""Says a call in Python. Where the twin makes one call of PyTorch's, that is the call which is written down."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.overrides import TorchFunctionMode

from sharpcheck.engine import mapping
from sharpcheck.engine.mapping.convention import attribute_name
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.features.repro.recording import idioms
from sharpcheck.features.repro.recording.bindings import Unwritable
from sharpcheck.features.repro.recording.expressions import PythonExpressionWriter
from sharpcheck.features.repro.script import Phrase, Step

Made: TypeAlias = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]

_TORCH = str(Path(torch.__file__).parent)
_MAPPING = str(Path(mapping.__file__).parent)


class TorchCallListener(TorchFunctionMode):
    """Hears the calls that a row of the mapping makes by itself, and not through `Invocation.call`."""

    def __init__(self) -> None:
        super().__init__()
        self.heard: list[Made] = []

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
        caller = next((file for file in callers if file != __file__ and not file.startswith(_TORCH)), "")
        if caller.startswith(_MAPPING) and func.__name__ not in ("__get__", "__set__"):
            self.heard.append((func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))


def python_of(step: Step, call: Invocation, heard: list[Made]) -> Phrase:
    """Raises Unwritable."""
    say = PythonExpressionWriter(step.owner)
    say.learn(call.receiver, step.receiver)
    written = {argument.name: argument.value for argument in step.arguments}
    for argument in call.given:
        say.learn(argument.value, written.get(argument.name))
        if argument.from_number and call.has_numbers:
            say.learn_number(argument.value)
    if (idiom := idioms.find(call)) is not None:
        return say.phrase(idiom(call, say, step))
    if call.handed is not None and (call.is_bound or call.has_numbers):
        function, ordered, named = call.handed
        if not call.is_bound:
            return say.phrase(say.call(inspect.unwrap(function), ordered, named))
        # The mapping adds this for its own sake.
        return say.phrase(say.call(function, ordered, {key: each for key, each in named.items() if key != "foreach"}))
    # A property may compute its value with one call, from tensors that the program never had.
    is_property = isinstance(getattr(type(call.receiver), call.site.name.removeprefix("get_"), None), property)
    if len(heard) == 1 and not is_property:
        return say.phrase(say.call(*heard[0]))
    return say.phrase(_attribute(call, say))


def _attribute(call: Invocation, say: PythonExpressionWriter) -> str:
    try:
        name = attribute_name(call.site, type(call.receiver))
    except Unmapped:
        raise Unwritable("its counterpart in PyTorch has no plain spelling") from None
    if call.site.name.startswith("set_") and name != call.site.name:
        return f"{say(call.receiver)}.{name} = {say(call.values[0])}"
    if callable(getattr(type(call.receiver), name, None)):
        return f"{say(call.receiver)}.{name}({say.listed(each.value for each in call.arguments if each.is_given)})"
    return f"{say(call.receiver)}.{name}"


def unpacking_of(twin: Any, csharp: Sequence[Any]) -> str:
    """C# flattens what PyTorch nests, as in an LSTM's `output, (h, c)`."""
    holes = iter(range(len(csharp)))

    def pattern(value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"({', '.join(map(pattern, value))})"
        return "_" if (index := next(holes, None)) is None else f"«{index}»"

    if isinstance(twin, torch.Tensor):
        return "«0»"
    return pattern(twin if isinstance(twin, tuple) else [None] * len(csharp))[1:-1]
