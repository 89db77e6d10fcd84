"""The observer that keeps a run's history."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.features.history.curves import TrainingCurves
from sharpcheck.features.history.inventory import MOST_MODULES, DeviceInventory
from sharpcheck.features.history.journal import LedgerFile
from sharpcheck.features.history.ledger import Ledger
from sharpcheck.model import events
from sharpcheck.model.findings import Severity
from sharpcheck.model.history import FindingMark, SourceCall

_TOO_MANY = f"Only the first {MOST_MODULES:,} modules, and as many tensors, were followed."


@dataclass(slots=True)
class _RunningCall:
    site: events.Site
    module: events.ModuleView | int | None
    """The innermost one that is running."""


Given = TypeVar("Given")


class HistoryRecorder(Observer):
    def __init__(self, path: Path) -> None:
        self._journal = LedgerFile(path)
        self._open: dict[int, _RunningCall] = {}
        self._found: list[tuple[events.Site, list[Draft]]] = []
        self._marked: set[tuple[str, str, int]] = set()
        self._has_said_full = self._has_stopped = False

    def start(self, run_state: RunState) -> None:
        self._run_state, twin_globals = run_state, run_state.twin_globals
        # A replay on other devices still shows those of the run.
        device_of = twin_globals.home_of if isinstance(twin_globals, Relocation) else attrgetter("data.device")
        self._inventory = DeviceInventory(run_state.twins, device_of)
        self._curves = TrainingCurves(run_state, self._journal)
        run_state.log.watchers.append(lambda site, drafts, _: self._found.append((site, drafts)))

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        if tensors and _is_update(site, tensors[0]) and not self._inventory.has_tensor(tensors[0]):
            return False
        return not meaning_of(site).replaces_memory

    def before(self, event: events.Event) -> None:
        self._attempt(self._measure, event)

    def after(self, event: events.Event) -> None:
        self._attempt(self._follow, event)

    def finish(self, ending: events.Ending) -> None:
        self._attempt(self._mark, None)

    def _attempt(self, task: Callable[[Given], object], given: Given) -> None:
        """A full disk, or a fault of ours here, must not cost the verdict."""
        if self._has_stopped:
            self._found.clear()
            return
        try:
            task(given)
        except Exception as error:
            self._has_stopped = True
            self._open.clear()
            site = self._run_state.last_site
            where = f", at line {site.line}" if site else ""
            with suppress(OSError):
                self._journal.write(Ledger.remark, f"This history ends early{where}: {error!r}")

    def _measure(self, event: events.Event) -> None:
        if isinstance(event, events.Return | events.Enter) and (check := self._run_state.open.get(event.call)):
            self._curves.measure(check, event)

    def _follow(self, event: events.Event) -> None:
        current = None
        match event:
            case events.Call():
                current = self._begin(event)
            case events.Enter() | events.Exit():
                current = self._open.get(event.call)
            case events.Return() if (current := self._open.pop(event.call, None)) is not None:
                self._look_at(current.site, event)
            case events.Freed():
                self._inventory.forget(event)
                self._curves.forget(event)
        differs = any(each.code.severity is Severity.ERROR for _, drafts in self._found for each in drafts)
        self._curves.confirm(differs)
        is_new = self._mark(current)
        if current is not None:
            threw = isinstance(event, events.Return) and event.error is not None
            self._save(current.site, threw, differs and is_new)
            if isinstance(event, events.Enter) and self._inventory.has_module(event.receiver):
                current.module = event.receiver

    def _begin(self, event: events.Call) -> _RunningCall:
        site, first = event.site, event.arguments[0] if event.arguments else None
        outer = None if event.parent is None else self._open.get(event.parent)
        current = self._open[event.id] = _RunningCall(site, outer.module if outer else None)
        if isinstance(first, events.ModuleView) and site.has_receiver:
            current.module = first
        if meaning_of(site).is_backward:
            self._curves.note_loss(_call_at(site), first)
        return current

    def _look_at(self, site: events.Site, event: events.Return) -> None:
        inventory = self._inventory
        if meaning_of(site).disposes:
            # The tree should show a model as it was while it lived.
            return
        for view in events.views_in([event.arguments, event.result]):
            if isinstance(view, events.ModuleView):
                if not meaning_of(site).runs_module or not inventory.knows(view):
                    inventory.see_module(view, site)
            elif isinstance(view, events.OptimizerView):
                inventory.see_optimizer(view)
            elif isinstance(view, events.TensorView):
                inventory.see_tensor(view, _is_update(site, view) and view is event.arguments[0])
        inventory.see_leaves(event.leaves)

    def _mark(self, current: _RunningCall | None) -> bool:
        """Notes what the event's findings are about. Returns whether any is new."""
        inventory, known = self._inventory, len(self._marked)
        for site, drafts in self._found:
            if (key := (drafts[0].code.value, site.file, site.line)) in self._marked:
                continue
            self._marked.add(key)
            module = current.module if current is not None and current.site is site else None
            if isinstance(module, events.ModuleView):
                inventory.see_module(module, site, even_if_empty=True)
                module = module.id
            module = inventory.module_of(drafts[0].twin) or module
            self._journal.write(Ledger.mark, FindingMark(*key, module, inventory.slots_of(it.twin for it in drafts)))
        self._found.clear()
        return len(self._marked) > known

    def _save(self, site: events.Site, threw: bool, differs: bool) -> None:
        inventory, write = self._inventory, self._journal.write
        if inventory.new_modules:
            write(Ledger.add_modules, inventory.new_modules)
            inventory.new_modules = {}
        if inventory.changes or threw or differs:
            write(Ledger.place, _call_at(site), self._run_state.log.step, inventory.changes, threw, differs)
            inventory.changes = {}
        if inventory.is_full and not self._has_said_full:
            self._has_said_full = True
            write(Ledger.remark, _TOO_MANY)


def _is_update(site: events.Site, view: events.TensorView) -> bool:
    """Of a tensor that is trained by hand, with no module and no optimizer."""
    return meaning_of(site).is_in_place and site.has_receiver and view.is_leaf and view.grad is not None


def _call_at(site: events.Site) -> SourceCall:
    return SourceCall(site.file, site.line, site.title)
