"""Compares the two sides after every call, and makes the findings."""
