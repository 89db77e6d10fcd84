"""Gives the catalogue's page writer the name that the docs show: `python -m sharpcheck.catalogue.docs`."""

from sharpcheck.report import catalogue

__path__ = catalogue.__path__
