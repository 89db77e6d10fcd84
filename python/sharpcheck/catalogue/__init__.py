"""What each code means, and the known differences. They explain findings, and never create or hide one."""

from sharpcheck.catalogue.entry import Entry
from sharpcheck.catalogue.loading import load
from sharpcheck.catalogue.matching import explain

__all__ = ["Entry", "explain", "load"]
