"""Rules about a whole run, and ways to make many runs. sharpcheck/plugins.py lists those that a run uses."""
