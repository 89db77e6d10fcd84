"""Follows a run, and leaves a script of it for each finding."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.coroutine import Finished
from sharpcheck.features.repro import sightings, stand_ins
from sharpcheck.features.repro.names import SourceNames
from sharpcheck.features.repro.recording import calls, probes
from sharpcheck.features.repro.recording.bindings import LONGEST_ARRAY, Bindings, Unwritable, facts_of, variable_for
from sharpcheck.features.repro.recording.calls import OpenCall
from sharpcheck.features.repro.recording.fields import OwnModules
from sharpcheck.features.repro.recording.python_calls import Made, TorchCallListener, python_of, unpacking_of
from sharpcheck.features.repro.recording.symptoms import sighting_of
from sharpcheck.features.repro.script import (
    DISPOSE_SCOPE,
    INFERENCE,
    NO_GRAD,
    Closure,
    File,
    LookupTable,
    Phrase,
    Step,
    StepKind,
    Value,
    Variable,
)
from sharpcheck.features.repro.sightings import Sighting
from sharpcheck.model import events

MOST_STEPS = 200_000

_OWN_BASES = ("Module", "Loss", "WeightedLoss", "ParameterLessModule")
_CLOSURE_TO_COME = "a closure"


class ScriptRecorder(Observer):
    needs_twin_first = True

    def __init__(self, path: Path, names: SourceNames, is_last: bool) -> None:
        """The last recording, of the shrunk program, also has each step's Python, and each finding's probes."""
        self._path, self._names, self._is_last = path, names, is_last
        self._bindings = Bindings()
        self._script = self._bindings.steps
        self._own = OwnModules(self._bindings)
        self._open: dict[int, OpenCall] = {}
        self._tables: dict[str | None, LookupTable] = {}
        self._saves: list[tuple[int, int, Step]] = []
        self._optimizer_steps: dict[int, object] = {}
        self._seen: set[object] = set()
        self._news: list[tuple[Sighting, list[Draft]]] = []
        self._waiting: dict[int, list[tuple[Sighting, list[Draft]]]] = {}
        self._listening = ExitStack()
        self._heard: list[Made] = []

    def start(self, run_state: RunState) -> None:
        self._run_state = run_state
        run_state.log.watchers.append(self._note)

    def before(self, event: events.Event) -> None:
        # Some layers take another route while a mode is on.
        if self._is_last and isinstance(event, events.Call) and not meaning_of(event.site).runs_module:
            self._heard = self._listening.enter_context(TorchCallListener()).heard

    def after(self, event: events.Event) -> None:
        self._listening.close()
        heard, self._heard = self._heard, []
        if isinstance(event, events.Call) and event.id in self._run_state.open and len(self._script) < MOST_STEPS:
            self._begin(event).heard = heard
        elif isinstance(event, events.Enter | events.Exit | events.Return) and (call := self._open.get(event.call)):
            self._move_to(call)
            self._waiting.setdefault(event.call, []).extend(self._news)
            if isinstance(event, events.Enter):
                call.differed_early |= bool(self._news)
                self._enter(call, event)
            elif isinstance(event, events.Exit):
                self._exit(call, event)
            else:
                self._end(call, event)
        elif isinstance(event, events.Plumbing):
            for sighting, _ in self._news:
                sightings.append(self._path, replace(sighting, obstacle="it has no twin to write it from"))
        self._news = []

    def _note(self, site: events.Site, drafts: list[Draft], cause: events.Site | None) -> None:
        key = (drafts[0].code, site.file, site.line, site.member, cause and cause.line)
        if key not in self._seen:
            self._seen.add(key)
            sighting, first = sighting_of(site, drafts, cause), drafts[0]
            if first.at is site and first.twin is None:
                obstacle = "it is the outcome of the program's own code, and of the finding at its cause"
                sightings.append(self._path, replace(sighting, obstacle=obstacle))
            else:
                self._news.append((sighting, drafts))

    def _move_to(self, call: OpenCall) -> None:
        site = call.event.site
        self._bindings.steps, self._bindings.place = call.outer, (site.file, site.line, site.column, site.name)

    def _begin(self, event: events.Call) -> OpenCall:
        parent = self._open.get(event.parent or 0)
        outer = parent.inner if parent else self._script
        site, check = event.site, self._run_state.open[event.id]
        call = self._open[event.id] = OpenCall(event, outer, outer, check)
        self._move_to(call)
        self._own.follow(event.arguments)
        try:
            if check.effect is Effect.SET_MODES or (check.effect is Effect.HOUSEKEEPING and site.returns == "Void"):
                raise Unwritable("it only opens or closes a scope")
            step = calls.begun(event, check.entry_places, self._bindings, partial(self._function, call))
            in_constructor = site.has_receiver and self._own.is_being_made(event.arguments[0])
            call.step = replace(step, blocks=self._blocks(event), in_constructor=in_constructor)
        except Unwritable as obstacle:
            call.obstacle = str(obstacle)
        return call

    def _function(self, call: OpenCall, callback: events.Callback) -> Value:
        if call.check.effect is Effect.STEP:
            return _CLOSURE_TO_COME
        if call.check.effect is Effect.SCHEDULE:
            return self._tables.setdefault(callback.key, LookupTable())
        raise Unwritable("it is given a function of the program's")

    def _blocks(self, event: events.Call) -> tuple[str, ...]:
        scope = self._names.dispose_scope(event.site.file, event.site.line)
        mode = INFERENCE if event.modes.inference else None if event.modes.grad else NO_GRAD
        return tuple(block for block in (scope and f"{DISPOSE_SCOPE} {scope}", mode) if block)

    def _enter(self, call: OpenCall, event: events.Enter) -> None:
        call.entered = event
        call.callbacks += 1
        if call.check.effect in (Effect.STEP, Effect.SCHEDULE, Effect.BACKWARD):
            call.inner = []
            self._bindings.open_scope()
            return
        receiver = next(iter(call.event.arguments), None)
        if not call.is_unrolled and call.step and isinstance(receiver, events.ModuleView) and call.step.operands[1:]:
            call.layers, call.flow = _layers_of(receiver), call.step.operands[1]
        call.is_unrolled = True
        made = [view for view in events.views_in(event.arguments) if isinstance(view, events.TensorView)]
        made = [view for view in made if not self._bindings.knows(view)]
        # A hook is given its module and the input, and also the output if the module has run.
        hooked = next((_layers_of(each) for each in event.arguments[:1] if isinstance(each, events.ModuleView)), [])
        has_run = bool(hooked) and len(event.arguments) > 2
        current = hooked[-has_run].id if hooked else event.receiver
        if current in (ahead := [layer.id for layer in call.layers]):
            if self._call_layers(call, ahead.index(current) + has_run, made[-1] if made else None):
                self._report(call, call.outer[-1], None)
            call.layers = call.layers if hooked else call.layers[1:]

    def _call_layers(self, call: OpenCall, count: int, output: events.Value) -> bool:
        """Writes down the calls that a Sequential has made of its next layers."""
        layers, call.layers = call.layers[:count], call.layers[count:]
        variables = [self._bindings.variable(layer) for layer in layers]
        if not layers or call.flow is None or call.step is None or None in variables:
            return False
        for index, layer in enumerate(filter(None, variables), 1):
            result = variable_for(output if index == count else None, "Tensor", None, "y")
            call.outer.append(
                stand_ins.layer_call(layer, call.flow, result, call.step, len(call.layers) + count - index)
            )
            call.flow = result
        self._bindings.bind(output, call.flow)
        return True

    def _exit(self, call: OpenCall, event: events.Exit) -> None:
        assert call.entered is not None
        returned = self._bindings.variable(event.result) if isinstance(event.result, events.TensorView) else None
        if call.is_unrolled:
            call.flow = returned or call.flow
            return
        self._bindings.close_scope()
        if call.check.effect is Effect.SCHEDULE and call.entered.callback in self._tables and call.entered.arguments:
            self._tables[call.entered.callback].results.setdefault(call.entered.arguments[0], event.result)
        elif call.check.effect is Effect.STEP and call.step and returned and call.callbacks == 1:
            closure = Closure(tuple(call.inner), returned)
            call.step = _with_closure(call.step, closure)

    def _end(self, call: OpenCall, event: events.Return) -> None:
        site, result, last = call.event.site, event.result, None
        if site.kind == "base_constructor" and site.type.endswith(_OWN_BASES) and isinstance(result, events.ModuleView):
            self._own.begin(result)
        elif site.kind == "constructed" and result in self._own:
            self._own.end(result)
            self._name_object(result, site)
            last = self._idle_call_on(result)
        elif call.is_unrolled:
            self._own.follow(event.arguments)
            # An exception is blamed on the last layer.
            has_layers = self._call_layers(call, len(call.layers), None if event.error else result)
            last = call.outer[-1] if has_layers else self._idle_call_on(next(iter(event.arguments), None))
        elif call.step is not None:
            try:
                last = self._step_of(call, call.step, event)
                if event.error is None:
                    call.outer.append(last)
            except Unwritable as obstacle:
                call.obstacle = str(obstacle)
        if not call.is_unrolled:
            self._own.follow(event.arguments, by_program=False)
        self._bindings.learn_parts([result, event.arguments])
        self._report(call, last, event)
        del self._open[event.call]

    def _step_of(self, call: OpenCall, step: Step, event: events.Return) -> Step:
        twin = call.check.twin_call
        if any(argument.value is _CLOSURE_TO_COME for argument in step.arguments):
            if event.error is None:
                raise Unwritable("its closure was not seen to return a tensor")
            loss = Variable("Tensor", hint="loss")
            step = _with_closure(step, Closure((stand_ins.zero(loss),), loss))
        step = self._in_order(step, call, event)
        if self._is_last and twin is not None and not meaning_of(call.event.site).registers_fields:
            try:
                step = replace(step, python=python_of(step, twin.invocation, call.heard))
            except Unwritable as obstacle:
                step = replace(step, obstacle=str(obstacle))
            if isinstance(event.result, tuple):
                made = twin.state.result if isinstance(twin.state, Finished) else None
                step = replace(step, unpacking=unpacking_of(made, event.result))
        step = replace(step, draws=call.check.effect is not Effect.SEED and (twin is None or twin.draws))
        if event.error is not None:
            return replace(step, has_effect=True)
        return calls.with_results(step, call, event, self._names.of(*step.place), self._bindings)

    def _in_order(self, step: Step, call: OpenCall, event: events.Return) -> Step:
        """A load needs its save. PyTorch warns of a scheduler that steps before its optimizer."""
        receiver: events.Value = next(iter(event.arguments), None)
        effect, meaning = call.check.effect, meaning_of(call.event.site)
        if effect is Effect.STEP:
            self._optimizer_steps[receiver.id] = step.key
        elif effect is Effect.SCHEDULE and meaning.is_step and receiver.state is not None:
            return replace(step, follows=self._optimizer_steps.get(receiver.state.id))
        elif step.arguments and isinstance(step.arguments[0 if step.receiver else -1].value, File):
            content = event.content.read() if event.content else b""
            if meaning.saves:
                self._saves.append((len(content), hash(content), step))
                return step
            save = next((each for size, digest, each in reversed(self._saves) if hash(content[:size]) == digest), None)
            if save is None:
                raise Unwritable("it loads a file that the program did not write")
            return replace(step, follows=save.key)
        return step

    def _name_object(self, view: events.ModuleView, site: events.Site) -> None:
        """Its variable was made before it was known what it would be assigned to."""
        place = (site.file, site.line, site.column)
        variable = self._bindings.variable(view)
        names = self._names.of(*place, ".ctor") or self._names.of(*place, "new")
        if variable is not None and len(names) == 1:
            variable.name = names[0]

    def _idle_call_on(self, view: events.Value) -> Step | None:
        """A call that does nothing, after which the module is compared with its twin."""
        module = self._bindings.variable(view) if isinstance(view, events.ModuleView) else None
        if module is None:
            return None
        return Step(StepKind.METHOD, "", "children", module, python=Phrase("«0».children()", (module,)))

    def _report(self, call: OpenCall, last: Step | None, event: events.Return | None) -> None:
        for sighting, drafts in self._waiting.pop(call.event.id, ()):
            # The steps of the callbacks that it is in are taken out of them.
            lists = {id(steps): steps for steps in (self._script, *(each.outer for each in self._open.values()))}
            script = [step for steps in lists.values() for step in steps if step is not last]
            if last is None:
                sighting = replace(sighting, obstacle=call.obstacle or "it calls the program back")
            else:
                receiver = next(iter(call.event.arguments), None)
                if call.is_unrolled or receiver in self._own or sighting.symptom.receiver == "Sequential":
                    sighting = replace(sighting, symptom=replace(sighting.symptom, receiver=""))
                sighting = replace(sighting, script=(*script, last))
            if last is not None and event is not None:
                sighting = replace(sighting, inputs=self._inputs(event))
                if self._is_last:
                    scene = probes.ProbeWriter(sighting.script, call, event, self._bindings, self._run_state.twins)
                    sighting = replace(sighting, probes=scene.probes(drafts))
            sightings.append(self._path, sighting)

    def _inputs(self, event: events.Return) -> sightings.Inputs:
        found = {}
        for view in events.tensor_views_in(event.arguments):
            if view.data.numel() <= LONGEST_ARRAY and not view.data.is_complex():
                variable, facts = self._bindings.variable(view), facts_of(view)
                if variable and facts:
                    found[variable] = (facts, view.data.flatten().tolist())
        return found


def _with_closure(step: Step, closure: Closure) -> Step:
    return step.with_values(lambda value: closure if value is _CLOSURE_TO_COME else value)


def _layers_of(module: events.ModuleView) -> list[events.ModuleView]:
    if module.type != "Sequential":
        return [module]
    return [layer for child in module.children.values() for layer in _layers_of(child)]
