"""Differences in state that may never matter, such as a setting that the two sides only spell differently.

Each is reported only if a later call on the same object differs. It points at the call that caused it.
"""

from collections.abc import Callable

import torch

from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.twins.notes import notes_of

_HOLDERS = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)


def suspect(comparison: Comparison, draft: Draft, stands: Callable[[], bool] = lambda: True) -> None:
    """`stands` tells whether it still holds, where the program may have fixed it since."""
    draft.at = comparison.site
    if not comparison.adopting and draft.subject not in (kept := notes_of(draft.twin).suspicions):
        kept[draft.subject] = (draft, stands)
        comparison.suspected.append(draft)


def blame(comparison: Comparison) -> None:
    """For a call that differs. Of a tree, only the first layer with any is blamed."""
    for owner in comparison.inputs:
        if not isinstance(owner, _HOLDERS):
            continue
        for twin in owner.modules() if isinstance(owner, torch.nn.Module) else (owner,):
            kept = notes_of(twin).suspicions
            standing = [draft for draft, stands in kept.values() if stands()]
            kept.clear()
            for draft in standing:
                comparison.warn(draft, f"suspected {draft.subject}")
            if standing:
                return
