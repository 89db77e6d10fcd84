"""Plain data: events, findings, options, reports and the verdict. It imports nothing else of sharpcheck."""
