"""Runs the original in a worker of its own, one step behind the port."""
