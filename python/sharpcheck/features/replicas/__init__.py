"""Checks that hand-written multi-device training equals training one model on one device.

A replay of each call would repeat such a loop's mistakes faithfully, so this follows the run as a whole.
"""
