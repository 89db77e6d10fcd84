"""Decides what the checker may take on trust: input, such as a file or a C# array, and never computation.

Every value that a twin takes from C# without a finding is noted on the call's Comparison. All of them, and every call
that was not replayed, are accounted for here. What is listed as essential keeps the verdict from being `agrees`.
"""

from sharpcheck.engine.checks import unfollowed
from sharpcheck.engine.checks.comparison import Comparison, Draft
from sharpcheck.engine.checks.log import Log
from sharpcheck.engine.mapping import Effect, Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model import events

_ALWAYS_COMPUTE = (Effect.BACKWARD, Effect.STEP, Effect.MOVE)
_HOLD_VALUES = (events.TensorView, events.ModuleView, events.OptimizerView)


def account_for_call(
    log: Log, comparison: Comparison, event: events.Return, rule: Rule, obstacle: Unmapped | None, is_covered: bool
) -> None:
    """`obstacle` is why the call was not compared. It `is_covered` if it has given a finding."""
    site = comparison.site
    taken = [] if is_covered else [each for each in comparison.taken if not _only_clears(site, each)]
    if obstacle is not None:
        calls_unseen = unfollowed.account_for_delegates(log, site, event.arguments)
        computes = rule.is_vision or calls_unseen or bool(taken) or _answers_about_values(event)
        log.count_unchecked(site, str(obstacle), rule.effect in _ALWAYS_COMPUTE or (obstacle.may_compute and computes))
    elif taken:
        log.count_unchecked(site, f"it leaves a value in {taken[0].subject} that no replayed call accounts for", True)
    elif earlier := _writes_uncopied(comparison, event):
        where = f"{earlier.title} at {earlier.line_from(site)}"
        log.count_unchecked(site, f"it writes both the input and the result of {where}, and in PyTorch only one", True)
    else:
        log.count_compared()


def account_for_untracked(log: Log, site: events.Site) -> None:
    """A tensor that no replayed call has made was computed out of sight."""
    log.count_unchecked(site, "it is given a tensor that no replayed call has made", True)


def _writes_uncopied(comparison: Comparison, event: events.Return) -> events.Site | None:
    """The two are one object in C#, so nothing tells which of them the program reads later."""
    uncopied, meaning = comparison.twins.uncopied, meaning_of(comparison.site)
    if not (uncopied and event.arguments and (meaning.writes_values or meaning.sets_elements)):
        return None
    return uncopied.get(getattr(event.arguments[0], "storage", 0))


def _only_clears(site: events.Site, taken: Draft) -> bool:
    """The program's own optimizer inherits this. Which parameters it holds is the program's choice."""
    grad = taken.values[0] if taken.values else None
    return meaning_of(site).clears_grads and taken.of_grad and (grad is None or not grad.any())


def _answers_about_values(event: events.Return) -> bool:
    """Whether it has made a number or an exception out of tensors."""
    is_given_values = any(isinstance(view, _HOLD_VALUES) for view in events.views_in(event.arguments))
    return is_given_values and (event.error is not None or _has_numbers(event.result))


def _has_numbers(value: events.Value) -> bool:
    if isinstance(value, events.Listing):
        return _has_numbers(value.items)
    if isinstance(value, list | tuple):
        return any(map(_has_numbers, value))
    return isinstance(value, int | float | complex | events.Numbers)
