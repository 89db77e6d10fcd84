"""Turns what the user gives into woven assemblies that a worker can run."""
