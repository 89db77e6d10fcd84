"""Compares one recorded step of each program, and finds the first call where they differ."""
