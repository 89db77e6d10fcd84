"""The exceptions that sharpcheck raises."""


class SharpcheckError(Exception):
    """The root of every exception that sharpcheck raises."""


class UsageError(SharpcheckError, ValueError):
    """An option or an input cannot be used. The message says what to change."""


class InstallationError(SharpcheckError):
    """Something that sharpcheck needs is missing or does not fit. The message says how to mend it."""
