"""The ways of reaching TorchSharp that the host notices, but cannot follow. It reports each use as plumbing."""

from sharpcheck.engine.checks.log import Log
from sharpcheck.model import events

_REASONS = {
    "Unfollowed.Tensor": "it has a tensor whose identity or values could not be read from the program's libtorch",
    "Unfollowed.Reflection": "it is reached through reflection, in a way that cannot be followed",
    "Unfollowed.Assembly": "it is in an assembly that the program loads itself, whose calls cannot be followed",
}


def account_for(log: Log, event: events.Plumbing) -> None:
    """Nothing tells what such a call computes, so the run cannot agree, and no later difference is certain."""
    if (reason := _REASONS.get(event.site.type)) is not None:
        log.count_unchecked(event.site, reason, essential=True)
        _doubt(log, event.site)


def account_for_delegates(log: Log, site: events.Site, arguments: list[events.Value]) -> bool:
    """Whether TorchSharp has been given a delegate that it may call at any time, with no event."""
    is_given_one = any(type(each) is events.Callback and each.key is None for each in arguments)
    if is_given_one:
        _doubt(log, site)
    return is_given_one


def _doubt(log: Log, site: events.Site) -> None:
    log.doubt = log.doubt or f"{site.title} at line {site.line}"
