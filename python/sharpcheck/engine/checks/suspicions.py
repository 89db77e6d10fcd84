"""Differences in state that may never matter, such as a setting that the two sides only spell differently.

Each is kept with its twin, and is told, at the call that left it, once that twin is part of a call that differs.
"""

from collections.abc import Callable

import torch

from sharpcheck.engine.checks.comparison import Comparison, Mismatch
from sharpcheck.engine.twins.notes import notes_of

_HOLDERS = (torch.nn.Module, torch.optim.Optimizer)


def suspect(comparison: Comparison, mismatch: Mismatch, stands: Callable[[], bool] = lambda: True) -> None:
    """`stands` tells whether it still holds, where the program may have mended it since."""
    mismatch.at = comparison.site
    if not comparison.adopting and mismatch.subject not in (kept := notes_of(mismatch.twin).suspicions):
        kept[mismatch.subject] = (mismatch, stands)
        comparison.suspected.append(mismatch)


def blame(comparison: Comparison) -> None:
    """For a call that differs. Of a tree, only the first layer with any is blamed."""
    for owner in comparison.inputs:
        # Nothing else depends on the rates that a scheduler remembers.
        if not (isinstance(owner, _HOLDERS) or comparison.site.name == "get_last_lr") or owner is None:
            continue
        for twin in owner.modules() if isinstance(owner, torch.nn.Module) else (owner,):
            kept = notes_of(twin).suspicions
            standing = [mismatch for mismatch, stands in kept.values() if stands()]
            kept.clear()
            for mismatch in standing:
                comparison.warn(mismatch, f"suspected {mismatch.subject}")
            if standing:
                return
