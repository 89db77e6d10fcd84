"""The exception of `reproduce`."""

from sharpcheck.model.errors import SharpcheckError


class ReproductionError(SharpcheckError):
    """No pair of programs could be made that shows the finding. Nothing has been written."""
