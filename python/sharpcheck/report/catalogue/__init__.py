"""What each code means, and the known differences. They explain findings, and never create or hide one."""

from sharpcheck.report.catalogue.entry import Entry
from sharpcheck.report.catalogue.loading import load
from sharpcheck.report.catalogue.matching import explain

__all__ = ["Entry", "explain", "load"]
