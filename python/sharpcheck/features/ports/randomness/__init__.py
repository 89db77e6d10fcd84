"""Gives the original the port's random numbers, whichever generator each program draws from."""
