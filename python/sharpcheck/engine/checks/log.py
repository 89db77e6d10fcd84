"""The findings and the unchecked calls of a run, with repeats merged."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from sharpcheck.engine.checks import wording
from sharpcheck.engine.checks.comparison import Draft
from sharpcheck.engine.numerics import as_array
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Arrays, Code, Finding, Frame, Item, LogChange, Severity, Unchecked

Key: TypeAlias = tuple[Code, tuple[str, int], str, object]
"""A code, a file and line, the member that is called there, and the line of the cause."""

# In the order of `last_words`.
_SUSPECTED, _FOUND, _IF_IT_DIES, _UNCHECKED = range(4)
# TorchVision's results are compared with torchvision's, so these say nothing about its own calls.
_ONLY_INSIDE = (Code.DEFAULT_ARGUMENT, Code.REGISTRATION, Code.SHARING)


@dataclass(frozen=True)
class Place:
    site: Site
    module: str | None = None
    is_move: bool = False


class Log:
    def __init__(
        self, file: str, keep_values: bool, changed: Callable[[list[LogChange]], None], counts: memoryview
    ) -> None:
        """`changed` is called for each new entry, so that it can be saved before the program crashes."""
        self._file, self._keep_values, self._changed = file, keep_values, changed
        self._findings: dict[Key, Finding] = {}
        self._suspected: dict[tuple[str, int], Finding | None] = {}
        """None where a finding has said as much."""
        self._if_it_dies: Finding | None = None
        self._unchecked: dict[tuple[Site, str], Unchecked] = {}
        self._numbers: dict[Hashable, int] = {}
        self._unsaved: dict[tuple[int, int], Finding | Unchecked | None] = {}
        self.without_stack: list[Key] = []
        """The new findings of the latest event."""
        self.watchers: list[Callable[[Site, list[Draft], Site | None], None]] = []
        """Each is told the place, the drafts and the cause of every finding, and of every repeat of one."""
        self.counts = counts
        """The calls seen and the calls compared. Native code adds to them, and the parent process reads them."""
        self.step: int | None = None
        self.doubt: str | None = None
        """Code that has run with no events. What differs from then on may be its doing, and is no finding."""
        self.doubt_of: Callable[[Site, Code], str | None] = lambda *_: None
        """Likewise, for one kind of difference at one place."""

    @property
    def seen(self) -> int:
        return self.counts[0]

    @property
    def compared(self) -> int:
        return self.counts[1]

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def last_words(self) -> list[Finding]:
        """The findings, for a program that dies. A layer that was made with another setting may be why."""
        return list(filter(None, (*self._suspected.values(), *self.findings, self._if_it_dies)))

    @property
    def unchecked(self) -> list[Unchecked]:
        return list(self._unchecked.values())

    def add_stack(self, frames: list[tuple[str, int | None, str | None]]) -> None:
        """For the findings of the latest event."""
        while self.without_stack:
            key = self.without_stack.pop()
            stack = [Frame(*frame) for frame in frames]
            # Symbols know only the line on which the statement starts.
            if (own := next((at for at, frame in enumerate(stack) if frame.line), None)) is not None:
                stack[own] = replace(stack[own], line=self._findings[key].line)
            self._put(key, replace(self._findings[key], stack=tuple(stack)))
        self.save()

    def add_note(self, code: Code, site: Site, note: str) -> None:
        for key, finding in self._findings.items():
            if key[:3] == (code, (site.file, site.line), site.member) and note not in finding.notes:
                self._put(key, replace(finding, notes=(*finding.notes, note)))

    def count_compared(self) -> None:
        self.counts[0] += 1
        self.counts[1] += 1

    def count_unchecked(self, site: Site, reason: str, essential: bool) -> None:
        self.counts[0] += 1
        self.list_unchecked(site, reason, essential)

    def list_unchecked(self, site: Site, reason: str, essential: bool = True) -> None:
        """For something that is not a call to be counted. It is `essential` unless it is known to compute nothing."""
        known = self._unchecked.get((site, reason))
        entry = self._unchecked[site, reason] = (
            Unchecked(site.line, site.column, site.title, reason, essential, file=site.file or self._file)
            if known is None
            else replace(known, count=known.count + 1, essential=known.essential or essential)
        )
        self._note(_UNCHECKED, (site, reason), entry)
        if known is None:
            self.save()

    def record(self, place: Place, drafts: list[Draft], cause: Site | None, notes: Sequence[str] = ()) -> None:
        """A call gives one finding for each kind of warning, and one for all its errors."""
        errors = [each for each in drafts if each.code.severity is Severity.ERROR]
        notes = list(notes)
        warnings: dict[tuple[Code, Site | None], list[Draft]] = {}
        for each in drafts:
            if each.code.severity is Severity.WARNING:
                warnings.setdefault((each.code, each.at), []).append(each)
        for (code, earlier), alike in warnings.items():
            if earlier is not None:
                self._add(Place(earlier), alike, None, ())
            elif errors:
                notes.append(f"Also, {wording.message(place.site, alike, place.is_move)}.")
            else:
                self._add(place, alike, alike[0].cause if code is Code.RANDOM_STREAM else None, ())
        if errors:
            self._add(place, errors, cause if cause is not place.site else None, notes)

    def suspect(self, site: Site, drafts: list[Draft]) -> None:
        settings = [each for each in drafts if each.code is Code.LAYER_SETTING]
        if settings and (place := (site.file or self._file, site.line)) not in self._suspected:
            self._suspected[place] = self._finding(Place(site), settings, None, ())
            self._note(_SUSPECTED, place, self._suspected[place])
            self.save()

    def fear_abort(self, site: Site, draft: Draft) -> None:
        """The finding for a call that is under way, in case the process does not survive it."""
        self._if_it_dies = self._finding(Place(site), [draft], None, ())
        self._note(_IF_IT_DIES, None, self._if_it_dies)
        self.save()

    def survive(self) -> None:
        if self._if_it_dies is not None:
            self._if_it_dies = None
            self._note(_IF_IT_DIES, None, None)
            self.save()

    def report(self, drafts: list[Draft]) -> None:
        """One finding of an observer's. The first draft has its place, its message and its cause."""
        first = drafts[0]
        assert first.at is not None
        site, cause = first.at, first.cause
        if first.original is None:
            self._add(Place(site, first.module), drafts, cause, ())
            return
        # The watchers, the step and the repeats are all about the twins, which the original has no part in.
        finding = self._finding(Place(site, first.module), drafts, cause, ())
        key: Key = (first.code, (site.file, site.line), site.member, cause and cause.line)
        self._put(key, replace(finding, step=first.step, original=first.original, fault=first.fault))
        self.save()

    def _put(self, key: Key, finding: Finding) -> None:
        self._findings[key] = finding
        self._note(_FOUND, key, finding)

    def _note(self, section: int, key: Hashable, entry: Finding | Unchecked | None) -> None:
        self._unsaved[section, self._numbers.setdefault(key, len(self._numbers))] = entry

    def save(self) -> None:
        changes, self._unsaved = list(self._unsaved.items()), {}
        self._changed(changes)

    def _add(self, place: Place, drafts: list[Draft], cause: Site | None, notes: Sequence[str]) -> None:
        site = place.site
        first = drafts[0]
        if site.library == "TorchVision" and first.code in _ONLY_INSIDE:
            return
        if doubt := self.doubt or self.doubt_of(site, first.code):
            self.list_unchecked(site, f"it differs from PyTorch ({first.code}), but {doubt} may be the cause")
            return
        for watcher in self.watchers:
            watcher(site, drafts, cause)
        # Once the streams have parted, every later draw would say so again.
        is_once = first.code is Code.RANDOM_STREAM
        key: Key = (first.code, (site.file, site.line), site.member, cause and cause.line)
        key = (first.code, ("", 0), "", None) if is_once else key
        if (known := self._findings.get(key)) is not None:
            self._put(key, replace(known, occurrences=known.occurrences + 1))
            return
        self._put(key, self._finding(place, drafts, cause, notes))
        if first.code is Code.LAYER_SETTING:
            self._suspected[site.file or self._file, site.line] = None
            self._note(_SUSPECTED, (site.file or self._file, site.line), None)
        if first.at is None:
            self.without_stack.append(key)
        self.save()

    def _finding(self, place: Place, drafts: list[Draft], cause: Site | None, notes: Sequence[str]) -> Finding:
        site, first, notes = place.site, drafts[0], list(notes)
        notes = list(dict.fromkeys([*(note for each in drafts for note in each.notes), *notes]))
        if first.code is Code.GRAD_DEVICE and (made := notes_of(first.twin).grad_made):
            notes.append(f"Made by {made[0].title} at {made[0].line_from(site)}, in step {made[1]}.")
        if cause is not None:
            notes.append(f"This follows from {cause.title} at {cause.line_from(site)}.")
        return Finding(
            first.code,
            site.file or self._file,
            site.line,
            site.column,
            first.message or wording.message(site, drafts, place.is_move),
            tuple(Item(each.subject, each.torchsharp, each.pytorch, each.rule, self._arrays(each)) for each in drafts),
            cause.line if cause else None,
            first.step or self.step,
            notes=tuple(notes),
            call=site.member,
            cause_call=cause.member if cause else None,
            module=place.module,
            cause_file=(cause.file or self._file) if cause else None,
            library=(cause or site).library or None,
        )

    def _arrays(self, draft: Draft) -> Arrays | None:
        if not self._keep_values or draft.values is None:
            return None
        csharp, pytorch = (None if side is None else as_array(side) for side in draft.values)
        return csharp, pytorch
