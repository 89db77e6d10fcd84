"""For each kind of finding, the lines that make both programs print what differs."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from sharpcheck.engine.checks.comparison import Draft, Topic
from sharpcheck.engine.twins import options
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.engine.twins.registry import Twins, tensors_in
from sharpcheck.features.repro.recording import readings
from sharpcheck.features.repro.recording.bindings import Bindings, Unwritable, group_at
from sharpcheck.features.repro.recording.calls import OpenCall
from sharpcheck.features.repro.recording.readings import Reading
from sharpcheck.features.repro.script import Closure, Script, Step, Variable
from sharpcheck.features.repro.sightings import Probe
from sharpcheck.model import events
from sharpcheck.model.findings import Code

_MOST_PROBES = 3


@dataclass
class ProbeWriter:
    """The program, just after the call that has given a finding."""

    script: Script
    call: OpenCall
    event: events.Return
    bindings: Bindings
    twins: Twins

    def probes(self, drafts: list[Draft]) -> tuple[Probe, ...]:
        """The likeliest first."""
        found, steps = [], self.bindings.steps
        for draft in sorted(drafts, key=lambda each: each.values is None)[:_MOST_PROBES]:
            scene = replace(self, script=(*self.script[:-1], replace(self.script[-1], is_pinned=True)))
            added: list[Step] = []
            self.bindings.steps = added
            self.bindings.open_scope()
            with suppress(Unwritable):
                reading = scene._reading(draft)
                # It was found at a callback, and from there on the twin went by TorchSharp's values.
                if self.call.differed_early:
                    reading = replace(reading, expected=None)
                found.append(
                    Probe((*scene.script, *added, reading.step()), reading.label, reading.expected, reading.rounding)
                )
            self.bindings.close_scope()
        self.bindings.steps = steps
        return tuple(found)

    def _reading(self, draft: Draft) -> Reading:
        match draft.code:
            case Code.ONLY_TORCHSHARP_THROWS | Code.ONLY_PYTORCH_THROWS:
                return readings.NO_EXCEPTION
            case Code.CALLBACKS:
                return self._count_of_calls()
            case Code.REGISTRATION:
                return self._registration(draft)
            case Code.TRAINING_MODE:
                module = self._module_with(draft.twin)
                return Reading("training", "«0».training", "«0».training", (module,), str(draft.expected))
            case Code.OPTIMIZER_PARAMETERS:
                return self._replaced()
            case Code.SCHEDULE | Code.OPTIMIZER_STATE | Code.DEFAULT_ARGUMENT:
                return self._setting(draft)
            case Code.RANDOM_STREAM if draft.values is None:
                return self._stream(draft)
            case Code.SHARING if draft.result_path == ():
                return readings.of_sharing(self._result(), self.script[-1].operands[0], draft.expected)
            case Code.STATE_DICT_GRAD:
                return Reading("requires_grad", "«0».requires_grad", "«0».requires_grad", (self._result(),), "False")
        if draft.result_path is not None:
            return self._of_result(draft, draft.result_path)
        tensor, view = self._tensor(draft)
        is_path = re.fullmatch(r"[\w.]+", draft.subject) and tensor.name is None
        label = draft.subject if is_path else (tensor.name or tensor.hint) + ".grad" * draft.of_grad
        return readings.of_tensor(label, tensor, view, draft)

    def _result(self) -> Variable:
        """A call that has given back its argument has no variable for it."""
        last = self.script[-1]
        result: Variable = last.results[0] if last.results else self.bindings.value(self.event.result)
        return result

    def _of_result(self, draft: Draft, path: tuple[int | str, ...]) -> Reading:
        if len(path) > 1:
            raise Unwritable("the result is nested")
        value = self.event.result
        key: Any = path[0] if path else None
        if path and isinstance(value, tuple):
            variable, value = self.script[-1].results[key], value[key]
        elif isinstance(value, events.Numbers):
            twin = self.call.check.twin_call
            if twin is None or not isinstance(twin.state, Finished):
                raise Unwritable("the twin has no result")
            listed = 'string.Join(", ", «0».ToArray())'
            return Reading("result", listed, "list(«0»)", (self._result(),), str(list(twin.state.result)))
        elif isinstance(key, int) and (isinstance(value, events.Listing) or not any(events.views_in(value))):
            return Reading("result", f"«0».ElementAt({key})", f"«0»[{key}]", (self._result(),), draft.pytorch, 1e-8)
        elif path:
            variable, value = self.bindings.item(self._result(), key), value[key]
        else:
            variable = self._result()
        if isinstance(value, events.TensorView) and draft.values is not None:
            label = key if isinstance(key, str) and key[:1].isalpha() else variable.name or "result"
            return readings.of_tensor(label, variable, value, draft)
        if isinstance(value, list | tuple):
            return Reading("items", "«0».Count()", "len(«0»)", (variable,), str(draft.expected))
        if isinstance(value, events.TensorView):
            return Reading("result", readings.elements("«0»", value.data), "«0»", (variable,), draft.pytorch, 1e-6)
        if value is None:
            return Reading("has a result", "«0» is not null", "«0» is not None", (variable,), "True")
        return Reading("result", "«0»", "«0»", (variable,), draft.pytorch, 1e-7)

    def _views(self) -> list[events.Value]:
        views = events.views_in([self.event.arguments, self.event.result])
        roots = (view for view in views if isinstance(view, events.ModuleView))
        return [*views, *(each for root in roots for _, each in events.modules_in(root, fields=True))]

    def _tensor(self, draft: Draft) -> tuple[Variable, events.TensorView]:
        """Of those that the call could change, the one that the draft is about."""
        if draft.argument is not None:
            given = self.event.arguments[draft.argument]
            return self.bindings.value(given), given

        def is_meant(view: events.Value) -> bool:
            return isinstance(view, events.TensorView) and self.twins.tensors.get(view.id) is draft.twin

        candidates: list[events.Value] = []
        for view in events.views_in([self.event.arguments, self.event.result]):
            # A move gives a module other tensors, so it is asked for the one that it has now.
            for tensor, way in self.bindings.ways_into(view) if isinstance(view, events.ModuleView) else ():
                if is_meant(tensor):
                    return way(None), tensor
            candidates += [each for each, _ in view.held] if isinstance(view, events.OptimizerView) else [view]
        for view in (*candidates, *self.event.leaves):
            if is_meant(view) and self.bindings.knows(view):
                return self.bindings.value(view), view
        raise Unwritable("the tensor cannot be reached")

    def _module_with(self, twin: object) -> Variable:
        for view in self._views():
            if isinstance(view, events.ModuleView) and self.twins.objects.get(view.id) is twin:
                module: Variable = self.bindings.value(view)
                return module
        raise Unwritable("the module cannot be reached")

    def _count_of_calls(self) -> Reading:
        last, counter = self.script[-1], Variable("Int32", hint="calls")
        if not last.closures:
            raise Unwritable("its callbacks cannot be counted")

        def counted(phrased: Any) -> Any:
            return replace(phrased, counter=counter) if isinstance(phrased, Closure) else phrased

        assert last.python is not None
        python = replace(last.python, values=tuple(map(counted, last.python.values)))
        last = replace(last.with_closures(counted), python=python)
        self.script = (*self.script[:-1], Step.of_code("", "0", "0", (), counter), last)
        return Reading("calls of the closure", "«0»", "«0»", (counter,))

    def _registration(self, draft: Draft) -> Reading:
        if draft.topic is Topic.LENGTH:
            label = self.call.event.site.name
            return Reading(label, "«0».Count()", "len(«0»)", (self._result(),), str(draft.expected))
        if self.script[-1].name == "children":
            self.script = self.script[:-1]
        root = next(view for view in self._views() if isinstance(view, events.ModuleView))
        path, _, name = draft.subject.rpartition(".")
        if draft.topic is Topic.IN_STATE_DICT:
            return readings.of_saving(self.bindings.value(root), draft.subject, draft.expected)
        view = next((each for at, each in events.modules_in(root, fields=True) if at.removesuffix(".") == path), root)
        owner, part = self.bindings.value(view), view.fields.get(name)
        if isinstance(part, events.ModuleView):
            child = self.bindings.value(part)
            label = f"{child.name or child.hint if name.isdigit() else name} is a child"
            return Reading(label, "«0».children().Contains(«1»)", "«1» in «0».children()", (owner, child), "True")
        if part is not None and draft.topic is Topic.STALE_REGISTRATION:
            csharp = f'«0».state_dict()["{name}"].allclose(«1»)'
            python = f"«0».state_dict()[{name!a}].allclose(«1»)"
            return Reading(f"{name} is what is saved", csharp, python, (owner, self.bindings.value(part)), "True")
        return readings.of_saving(owner, name, bool(draft.expected))

    def _replaced(self) -> Reading:
        """It ends at the move. The later call only showed that the optimizer is used again, and may throw."""
        at = next((at for at in reversed(range(len(self.script))) if _is_move(self.script[at])), None)
        if at is None:
            raise Unwritable("the move cannot be found")
        module, held = self.script[at].operands[0], Variable("Parameter", "held")
        first = ("«0».parameters().First()", "next(«0».parameters())")
        before = (replace(step, is_pinned=step.owner == "torch.optim") for step in self.script[:at])
        self.script = (*before, Step.of_code("", *first, (module,), held), self.script[at])
        same = (f"ReferenceEquals(«1», {first[0]})", f"«1» is {first[1]}")
        return Reading("the parameter is still the one that the optimizer was given", *same, (module, held), "True")

    def _setting(self, draft: Draft) -> Reading:
        name, index = draft.key, draft.group
        view = next((each for each in self._views() if isinstance(each, events.OptimizerView)), None)
        if not name:
            raise Unwritable("it is not about one setting")
        if view is None:
            return Reading(name, f"«0».{name}", f"«0».{name}", (self._result(),), draft.pytorch, 1e-6)
        optimizer = self.bindings.value(view)
        if draft.parameter is not None:
            return self._state(view, optimizer, name, draft)
        group, python = group_at(index)
        if name == "lr":
            csharp = "«0».LearningRate" if view.type == "LBFGS" else f"{group}.LearningRate"
        elif name == "momentum":
            csharp = f"((torch.optim.IMomentum){group}).Momentum"
        else:
            csharp = f"(({view.type}.Options)«0».state_dict().Options[{index}]).{name}"
        pair = next(((key, halves.index(name)) for key, halves in options.PAIRS.items() if name in halves), None)
        python += f"[{pair[0]!a}][{pair[1]}]" if pair else f"[{name!a}]"
        return Reading(name, csharp, python, (optimizer,), draft.pytorch, 1e-8)

    def _state(self, view: events.OptimizerView, optimizer: Variable, key: str, draft: Draft) -> Reading:
        twin = draft.twin
        for index, (parameter, state) in enumerate(view.held):
            held = self.twins.tensors.get(getattr(parameter, "id", 0))
            if held is draft.parameter and key in twin.state.get(held, {}):
                at = [id(each) for each in tensors_in(twin)].index(id(held))
                csharp = f"(({view.type}.State)«0».state_dict().State[{index}]).{key}"
                python = f"«0».state_dict()['state'][{at}][{key!a}]"
                if isinstance(state[key], events.TensorView):
                    return readings.of_tensor(key, optimizer, state[key], draft, sides=(csharp, python))
                if isinstance(state[key], events.Disposed):
                    return Reading(
                        f"{key} is usable", f"!{csharp}.IsInvalid", f"{python} is not None", (optimizer,), "True"
                    )
                return Reading(key, csharp, f"float({python})", (optimizer,), draft.pytorch, 1e-6)
        raise Unwritable("the state cannot be reached")

    def _stream(self, draft: Draft) -> Reading:
        device = draft.device
        assert device is not None
        if draft.topic is Topic.SEEDING:
            self.script = tuple(readings.seeded_twice(device))
            values = tuple(step.results[0] for step in self.script if step.results)
            same = "«0».allclose(«1»)"
            return Reading("the same seed gives the same numbers", same, same, values, "True")
        twin = self.call.check.twin_call
        states = [state for each, state in twin.positions_after.items() if each.device == device] if twin else []
        draws = (torch.rand(1, device=device, generator=torch.Generator(device).set_state(each)) for each in states)
        return readings.next_draw(device, next((str(each.item()) for each in draws), None))


def _is_move(step: Step) -> bool:
    is_load = step.name == "load" and step.receiver is not None
    return step.owner == "ModuleExtensionMethods" or is_load
