"""Measures sharpcheck's speed and memory beside checking by hand. `pixi run bench` runs it."""
