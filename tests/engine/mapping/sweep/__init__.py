"""Calls the mapped overloads with generated arguments, under the oracle. docs/coverage.md says how to run it."""
