"""A worker with no torch, whose job is a few lines of Python."""

import os
import sys

from sharpcheck.system import workers

folder = workers.await_job(sys.argv[1:], lambda: None, lambda: os.environ.update(HAS_DOTNET="yes"))
exec((folder / "job.py").read_text(encoding="utf-8"))
sys.stdout.flush()
os._exit(0)
