"""Finds the least of a script that still gives its finding."""
