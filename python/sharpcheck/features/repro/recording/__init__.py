"""Makes a script of a run, inside the worker."""
