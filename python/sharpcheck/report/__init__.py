"""Findings to people: what they mean, which are accepted, and the formats that show them."""
