"""Reasons why a call has no twin call. None of them is a difference."""

from sharpcheck.model.errors import SharpcheckError


class Unmapped(SharpcheckError):
    """sharpcheck does not know how to say this call in PyTorch."""

    may_compute = True


class NotComputed(Unmapped):
    """What the call gives is input, a refusal that only C# has, or the result of a difference that was reported."""

    may_compute = False


class UsesDisposed(NotComputed):
    def __init__(self) -> None:
        super().__init__("it is given a tensor that has been disposed")


class NoCounterpart(Unmapped):
    """PyTorch has no way to say this call."""
