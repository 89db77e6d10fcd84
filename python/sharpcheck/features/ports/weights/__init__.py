"""Pairs the weights of the two programs, and decides which starting values the original is given."""
