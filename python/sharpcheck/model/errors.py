"""The exceptions that sharpcheck raises."""

OWN_FAULT = "sharpcheck itself has failed. Please report this."


class SharpcheckError(Exception):
    """The root of every exception that sharpcheck raises."""


class UsageError(SharpcheckError, ValueError):
    """An option or an input cannot be used. The message says what to change."""


class InstallationError(SharpcheckError):
    """Something that sharpcheck needs is missing or does not fit. The message says how to fix it."""
