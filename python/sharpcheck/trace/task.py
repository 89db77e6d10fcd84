"""What a worker is asked to replay. This does not import torch."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

from sharpcheck.options import Options
from sharpcheck.report.model import ProgramReport
from sharpcheck.worker.exchange import Exchange

type Target = Literal["cpu", "cuda", "xla"]


@dataclass(frozen=True)
class Replay:
    path: str
    heading: ProgramReport
    on: Target
    options: Options
    directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    @property
    def program(self) -> str:
        return self.heading.program

    def execute(self, exchange: Exchange) -> NoReturn:
        os.chdir(self.directory)
        os.environ.clear()
        os.environ.update(self.environment)
        from sharpcheck.trace.playing import play

        play(self, exchange)
