"""Finds the assignments to the fields of the program's own modules, which are not calls."""

from collections.abc import Hashable
from contextlib import suppress

from sharpcheck.features.repro.recording.bindings import Bindings, Unwritable, key_of
from sharpcheck.features.repro.script import KEYWORDS, Argument, Step, StepKind, Variable
from sharpcheck.model import events


class OwnModules:
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._fields: dict[int, dict[str, Hashable]] = {}
        self._under_construction: set[int] = set()

    def __contains__(self, view: events.Value) -> bool:
        return isinstance(view, events.ModuleView) and view.id in self._fields

    def is_being_made(self, view: events.Value) -> bool:
        return isinstance(view, events.ModuleView) and view.id in self._under_construction

    def begin(self, view: events.ModuleView) -> None:
        """Its base constructor has run."""
        variable = Variable(view.type, hint="model", is_module=True)
        self._bindings.steps.append(
            Step(StepKind.OBJECT, view.type, ".ctor", results=(variable,), place=self._bindings.place)
        )
        self._bindings.bind(view, variable)
        self._fields[view.id] = {}
        self._under_construction.add(view.id)
        self.follow(view)

    def end(self, view: events.ModuleView) -> None:
        self.follow(view)
        self._under_construction.discard(view.id)

    def follow(self, value: events.Value, by_program: bool = True) -> None:
        """TorchSharp, too, assigns to fields: in a move."""
        for root in events.views_in(value):
            for _, view in events.modules_in(root, fields=True) if isinstance(root, events.ModuleView) else ():
                for name, part in view.fields.items() if view in self else ():
                    if self._fields[view.id].get(name) != key_of(part):
                        self._fields[view.id][name] = key_of(part)
                        if by_program:
                            self._assign(view, name, part)

    def _assign(self, view: events.ModuleView, name: str, part: events.Value) -> None:
        bindings = self._bindings
        with suppress(Unwritable):
            # An auto-property's field is called <name>k__BackingField.
            plain = name.removeprefix("<").partition(">")[0].replace(".", "_")
            plain += "_" * (plain in KEYWORDS)
            value = bindings.value(part)
            bindings.steps.append(
                Step(
                    StepKind.FIELD,
                    view.type,
                    plain,
                    bindings.value(view),
                    (Argument("value", value.type, value),),
                    place=("", 0, 0, f"{view.type}.{plain}"),
                    has_effect=True,
                    in_constructor=self.is_being_made(view),
                )
            )
