"""Checks that follow a whole run, and not one call."""
