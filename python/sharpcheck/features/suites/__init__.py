"""Runs the tests of an xunit project one by one, each in a worker and with a report of its own."""
