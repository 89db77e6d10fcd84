"""Calls the mapped overloads with generated arguments, under the oracle. See docs/reference/coverage.md."""
