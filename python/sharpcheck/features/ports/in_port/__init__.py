"""In the port's worker: records its twins, sends each step to the original, and reports what differs."""
