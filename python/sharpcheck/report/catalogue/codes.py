"""What each code means."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from sharpcheck.model.findings import Code


@dataclass(frozen=True)
class Meaning:
    title: str
    meaning: str
    action: str


def load_meanings() -> dict[Code, Meaning]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {code: Meaning(**{key: " ".join(text.split()) for key, text in tables[code].items()}) for code in Code}
