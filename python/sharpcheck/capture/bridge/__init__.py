"""Hosts .NET, and turns what the program does into events. Nothing else imports pythonnet."""
