"""Saves a run as a trace, and checks a trace again with no .NET."""
