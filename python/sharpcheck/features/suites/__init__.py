"""Runs the tests of a suite one by one, each in a worker and with a report of its own."""
