"""Turns what the user gives into source text for the compiler."""
