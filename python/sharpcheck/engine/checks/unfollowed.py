"""The ways of reaching TorchSharp that the host notices, but cannot follow. It reports each use as plumbing."""

from sharpcheck.engine.checks.log import Log
from sharpcheck.model import events

_REASONS = {
    "Unfollowed.Tensor": "it has a tensor whose identity or values could not be read from the program's libtorch",
    "Unfollowed.Reflection": "it is reached through reflection, in a way that cannot be followed",
    "Unfollowed.Assembly": "it is in an assembly that the program loads itself, whose calls cannot be followed",
}

# The checks that need each of TorchSharp's private fields. A call that then goes unseen is listed in its own right.
_NEEDED_FOR = {
    "_internal_params _internal_buffers _internal_submodules _names _modules": "what a module holds but does not list",
    "_list _registered": "what a container holds but has not registered",
    "handle": "training modes and disposed scalars",
    "_state": "an optimizer's state",
    "_optimizer _last_lrs": "the rates that a scheduler sets",
    "kind startIndexOrBoolOrSingle stopIndex step tensor": "indexing with a TensorIndex",
    "sampler collate_fn dataset batch_size drop_last": "a loader's settings and batches",
    "_tensor": "the elements that data<T>() gives",
    "_disposeScopeManager OwningDisposeScope": "dispose scopes",
    "module key": "whether a hook is registered",
    "_node _isVariableInput _savedVariables _handle": "what a custom function keeps for backward()",
}


def account_for(log: Log, event: events.Plumbing) -> None:
    """Nothing tells what such a call computes, so the run cannot agree, and no later difference is certain."""
    if (reason := _REASONS.get(event.site.type)) is not None:
        log.count_unchecked(event.site, reason, essential=True)
        _doubt(log, event.site)
    elif event.site.type == "Unfollowed.Audio":
        reason = "TorchAudio is not compared with torchaudio, and the calls inside it say nothing of its formula"
        log.count_unchecked(event.site, reason, essential=True)
    elif event.site.type == "Unfollowed.Field":
        name = event.site.name
        checks = next((checks for names, checks in _NEEDED_FOR.items() if name in names.split()), "some state")
        log.list_unchecked(
            event.site, f"this TorchSharp has no such private field, which is needed to check {checks}", False
        )


def account_for_delegates(log: Log, site: events.Site, arguments: list[events.Value]) -> bool:
    """Whether TorchSharp has been given a delegate that it may call at any time, with no event."""
    is_given_one = any(type(each) is events.Callback and each.key is None for each in arguments)
    if is_given_one:
        _doubt(log, site)
    return is_given_one


def _doubt(log: Log, site: events.Site) -> None:
    log.doubt = log.doubt or f"{site.title} at line {site.line}"
