from pathlib import Path

import pytest

import sharpcheck
from support.paths import ROOT

PROGRAMS = Path(__file__).parent / "programs"
SAMPLE = ROOT / "samples" / "port"


def _sources(name):
    if name != "transformer":
        return [(PROGRAMS / f"{name}{suffix}").read_text() for suffix in (".cs", ".py")]
    port, original = (SAMPLE / "Port.cs").read_text(), (SAMPLE / "original.py").read_text()
    return port.replace("Sqrt(width)", "Sqrt(width / heads)").replace("<= 40", "<= 2"), original.replace(
        "1, 41", "1, 3"
    )


@pytest.fixture
def against(tmp_path):
    """Compares one of the correct ports with its original, after replacing pieces of their text."""

    def compare(name, port=None, original=None, **options):
        paths = tmp_path / "Port.cs", tmp_path / "original.py"
        for path, source, edits in zip(paths, _sources(name), (port, original), strict=True):
            for old, new in (edits or {}).items():
                assert old in source
                source = source.replace(old, new, 1)
            path.write_text(source)
        return sharpcheck.compare(paths[0], against=paths[1], **{"timeout": 180} | options)

    return compare
