"""Gives a replayed event the values that its trace has left out.

Where the twins round as they did in the live run, the hashes match, and the checks see what they saw then. From the
first that does not, the twins' inputs are no longer the program's. A difference may then be the replay's own doing, so
values are held only to their sketches, and nothing about them is reported that the live run did not report.
"""

from collections.abc import Iterable

import torch

from sharpcheck.capture.trace import sketches, tensors
from sharpcheck.capture.trace.decoding import Record
from sharpcheck.capture.trace.manifest import Found, Manifest
from sharpcheck.engine.observers.observer import Observer, RunState
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.registry import overwrite
from sharpcheck.model import events
from sharpcheck.model.findings import Code, Severity
from sharpcheck.runner.traces.pairing import Pair, pairs_in

_WHATEVER_THE_VALUES = (Code.STATE_DEVICE, Code.GRAD_DEVICE, Code.RESULT_DEVICE, Code.DTYPE, Code.AUTOGRAD)

_APPROXIMATE = "this replay does not round as the run did, so from here on values are compared only approximately"
_FAR = "the trace has only a sketch of a tensor here, and PyTorch's values do not fit it"
_LOST = "the trace has only a sketch of a tensor here, and this replay could not compute it"


class Restorer(Observer):
    """It must be the last observer, to see what the others find at the end."""

    def __init__(self, manifest: Manifest) -> None:
        self._is_whole, self._live = manifest.format == 1, frozenset(manifest.found)
        self._is_exact, self._has_strayed = True, False

    def start(self, run_state: RunState) -> None:
        self._run_state = run_state
        run_state.log.doubt_of = self._doubt_of

    def can_miss(self, site: events.Site, tensors: list[events.TensorView]) -> bool:
        # A missed call's twin result is nowhere to be found.
        return self._is_whole

    def restore(self, record: Record) -> None:
        """Before the event is checked."""
        if self._is_exact and not record.omitted:
            return
        pairs = pairs_in(record.event, self._run_state)
        restored: dict[int, torch.Tensor] = {}
        for view, omitted in record.omitted:
            if view.id not in restored and view.id in pairs:
                restored[view.id] = self._values_of(omitted, pairs[view.id][1], record)
            elif view.id not in restored:
                self._lose_exactness(record, _LOST)
                continue
            view.data = omitted.holding(restored[view.id])
        if not (self._is_exact or record.has_differed):
            sketched = {view.id for view, _ in record.omitted}
            _catch_up(pair for key, pair in pairs.items() if key not in sketched)

    def finish(self, ending: events.Ending) -> None:
        if self._is_exact:
            return
        log = self._run_state.log
        errors = [each for each in Code if each.severity is Severity.ERROR]
        for found in sorted(self._live - {Found(each.code, each.file, each.line) for each in log.findings}):
            if found.code in errors:
                site = events.Site(found.line, 1, "", "the program", "static", (), "", file=found.file)
                log.list_unchecked(site, f"the live run found {found.code} here, which this replay cannot show")

    def _values_of(self, omitted: tensors.Omitted, twin: torch.Tensor, record: Record) -> torch.Tensor:
        flat = tensors.flattened(twin, omitted.strides)
        exact = flat if omitted.patch is None else sketches.patched(flat, omitted.patch)
        if sketches.digest_of(exact) == omitted.sketch.digest:
            return exact
        self._lose_exactness(record, None if omitted.sketch.fits(flat) else _FAR)
        return flat

    def _lose_exactness(self, record: Record, reason: str | None) -> None:
        run_state, event = self._run_state, record.event
        check = run_state.open.get(getattr(event, "call", -1))
        site = event.site if isinstance(event, events.Call) else check.site if check else run_state.last_site
        assert site is not None
        if self._is_exact:
            run_state.log.list_unchecked(site, _APPROXIMATE, essential=False)
        # All that is computed from it would say so again.
        if reason is not None and not self._has_strayed:
            run_state.log.list_unchecked(site, reason)
        self._is_exact, self._has_strayed = False, self._has_strayed or reason is not None

    def _doubt_of(self, site: events.Site, code: Code) -> str | None:
        if self._is_exact or code in _WHATEVER_THE_VALUES or Found(code, site.file, site.line) in self._live:
            return None
        # It is reported at its first place alone.
        if code is Code.RANDOM_STREAM and any(each.code == code for each in self._live):
            return None
        return "the values that the trace leaves out"


def _catch_up(pairs: Iterable[Pair]) -> None:
    """Twins take the stored values that they are near to, so that rounding cannot add up. Checks judge the rest."""
    for view, twin in pairs:
        strides = view.data.stride()
        stored, own = tensors.flattened(view.data, strides), tensors.flattened(twin, strides)
        if not (torch.equal(stored, own) or notes_of(twin).standing) and sketches.Sketch.of(stored).fits(own):
            overwrite(twin, view.data)
