"""Where the twins run when a trace is replayed, and what a trace may call."""
