"""Prints a script as C# and as Python, statement for statement alike."""
