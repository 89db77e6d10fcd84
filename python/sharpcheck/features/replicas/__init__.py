"""Holds hand-written multi-device training to one rule: it must equal training one model on one device.

A replay of each call would repeat such a loop's mistakes faithfully, so this follows the run as a whole.
"""
