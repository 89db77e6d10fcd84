"""Takes a second look at what differs. That the fault is not TorchSharp's must be shown, and is never assumed.

The evidence is of one kind: the twin's call is made again with one thing changed, and then gives TorchSharp's result.
"""

from dataclasses import replace
from functools import cached_property

import torch

from sharpcheck.engine.checks import libtorch_changes, resampling, values
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.checks.rounding import Rounding
from sharpcheck.engine.mapping import Effect
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.mapping.twin_call import TwinCall
from sharpcheck.engine.twins import doubts, graph
from sharpcheck.engine.twins.coroutine import Finished, attempt
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.registry import tensors_in
from sharpcheck.model.findings import Code

_ON_THE_CPU = "On the CPU, PyTorch gives TorchSharp's result."
_THROWS = (Code.ONLY_TORCHSHARP_THROWS, Code.ONLY_PYTORCH_THROWS)
_UP_TO_KERNELS = (Code.RESULT_VALUE, Code.DTYPE, Code.ONLY_PYTORCH_THROWS)
_DOUBTS = {
    doubts.Kind.DRAW: "some of its gradients depend on random values that no result has shown",
    doubts.Kind.KINK: "some of its gradients differ, and pass a kink or a tie that other kernels may take otherwise",
}


class Blame:
    """For one call. `reach` is that of the doubts in its graph, if it is a backward."""

    def __init__(self, comparison: Comparison, call: TwinCall, reach: doubts.Reach) -> None:
        self._comparison, self._call, self._reach = comparison, call, reach
        self._twin_globals = call.invocation.twin_globals
        self._rounding = Rounding(call, reach)
        self.obstacle: Unmapped | None = None
        """Set if values were taken that could be neither explained nor held against TorchSharp."""

    def explains(
        self, draft: Draft, twin: torch.Tensor, tolerance: values.Tolerance, leaf: torch.Tensor | None
    ) -> bool:
        """For a tensor whose values differ. If the twin is a gradient, `leaf` is whose."""
        assert draft.values is not None
        csharp, pytorch = draft.values
        if csharp is None or pytorch is None:
            return False
        wider = self._rounding.widened(tolerance, twin, leaf)
        if wider is not tolerance and values.gap(csharp, pytorch, wider) is None:
            return True
        if resampling.is_within_rounding(self._call, csharp, pytorch):
            # The gradient goes to other pixels.
            graph.taint(twin, self._comparison.upstream)
            return True
        if self._breaks_ties_otherwise(csharp, pytorch):
            # The gradient goes to the elements that were picked.
            for each in tensors_in(getattr(self._call.state, "result", None)):
                doubts.attach(each, doubts.Doubt(doubts.Kind.KINK))
            return True
        if self._call.is_drawn_otherwise:
            return False
        if party := self._twin_globals.party_shown():
            self._comparison.add(_blamed(draft, party, _ON_THE_CPU))
            return True
        for change, old in self._as_before:
            if id(twin) in old and values.gap(csharp, old[id(twin)], wider) is None:
                release = ".".join(map(str, change.release))
                evidence = f"Before {release}, {change.before}. Computed so, PyTorch gives TorchSharp's result."
                self._comparison.add(_blamed(draft, self._twin_globals.platform.libtorch_name, evidence))
                # The twin's graph has the new behaviour.
                graph.taint(twin, self._comparison.upstream)
                return True
        if kind := self._doubt_about(leaf):
            self.obstacle = Unmapped(_DOUBTS[kind])
        return kind is not None

    def review(self) -> None:
        """For the errors that remain, such as an exception or a number that differs."""
        comparison, platform = self._comparison, self._twin_globals.platform
        for at, draft in enumerate(comparison.drafts):
            party = self._twin_globals.party_shown() if draft.code in _UP_TO_KERNELS else None
            # On the CPU no tensors are on two devices, so it cannot show that PyTorch would take these.
            if party and not self._call.is_drawn_otherwise and not (draft.code in _THROWS and self._mixes_devices()):
                comparison.drafts[at] = _blamed(draft, party, _ON_THE_CPU)
            elif draft.code in _THROWS and platform.libtorch and self._lacks_kernel(draft):
                evidence = "The older release has no kernel for the dtype that the program uses."
                comparison.drafts[at] = _blamed(draft, platform.libtorch_name, evidence)

    @cached_property
    def _as_before(self) -> list[tuple[libtorch_changes.Change, dict[int, torch.Tensor]]]:
        """For each change since the program's libtorch, the call's results without it, by the id() of the twin's."""
        call, found = self._call, []
        is_repeatable = call.rule.effect is Effect.COMPUTE and not meaning_of(call.invocation.site).is_in_place
        if not (is_repeatable and call.is_inline and isinstance(call.state, Finished)):
            return []
        for change in libtorch_changes.CHANGES:
            if self._twin_globals.platform.predates(change.release):
                with change.as_before():
                    rerun = attempt(lambda: call.rerun(torch.clone))
                old = tensors_in(rerun.result) if isinstance(rerun, Finished) else []
                pairs = zip(tensors_in(call.state.result), old, strict=False)
                found.append((change, {id(new): each for new, each in pairs if new.shape == each.shape}))
        return found

    def _breaks_ties_otherwise(self, csharp: torch.Tensor, pytorch: torch.Tensor) -> bool:
        """Which of equal elements comes first is up to the kernel, unless a stable order is asked for."""
        call = self._call.invocation
        is_free = meaning_of(call.site).ranks_elements and not call.get("stable")
        if not (is_free and self._twin_globals.platform.has_other_kernels and csharp.dtype is torch.int64):
            return False
        ranked, dimension = tensors_in(call.inputs)[0].detach().cpu(), call.get("dim", -1)
        if ranked.dim() == 0 or csharp.min() < 0 or csharp.max() >= ranked.size(dimension):
            return False
        if csharp.dim() < ranked.dim():
            csharp, pytorch = csharp.unsqueeze(dimension), pytorch.unsqueeze(dimension)
        are_distinct = bool(csharp.sort(dimension).values.diff(dim=dimension).all())
        return are_distinct and torch.equal(ranked.gather(dimension, csharp), ranked.gather(dimension, pytorch))

    def _doubt_about(self, leaf: torch.Tensor | None) -> doubts.Kind | None:
        change = self._reach.by_draws.get(id(leaf))
        if change is not None and values.largest(change):
            return doubts.Kind.DRAW
        return next((kind for kind in _DOUBTS if kind in self._reach.unmeasured), None)

    def _lacks_kernel(self, draft: Draft) -> bool:
        """Only the older side can, and only for a dtype that the program chose, and not one that TorchSharp did."""
        is_csharps = draft.code is Code.ONLY_TORCHSHARP_THROWS
        found = libtorch_changes.MISSING_KERNEL.search(draft.torchsharp if is_csharps else draft.pytorch)
        if found is None or is_csharps != self._twin_globals.platform.is_older:
            return False
        inputs, dtype = self._call.invocation.inputs, libtorch_changes.DTYPE_NAMES.get(found[1])
        chosen = [*(each.dtype for each in tensors_in(inputs)), *(each for each in inputs if type(each) is torch.dtype)]
        return dtype in chosen

    def _mixes_devices(self) -> bool:
        involved = [*tensors_in(self._comparison.inputs), *self._comparison.upstream.leaves.values()]
        grads = [each.grad for each in involved if graph.is_leaf(each) and each.grad is not None]
        return len({each.device for each in (*involved, *grads)}) > 1


def _blamed(draft: Draft, party: str, evidence: str) -> Draft:
    return replace(draft, code=Code.OTHER_PARTY, party=party, cause=None, notes=(evidence,))
