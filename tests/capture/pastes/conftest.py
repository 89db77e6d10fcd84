import itertools
import json
import textwrap
from dataclasses import dataclass

import pytest

from sharpcheck.capture.program import single_file
from sharpcheck.capture.program.built import Built, RefusedError
from sharpcheck.model.options import Options


@dataclass
class Result:
    given: str
    built: Built

    @property
    def code(self):
        return single_file.compilable(self.built).text

    @property
    def repairs(self):
        return "\n".join(f"{repair.line}: {repair.message}" for repair in self.built.repairs)

    def sites(self, name):
        return [site for site in json.loads((self.built.folder / "sites.json").read_text()) if site["name"] == name]

    def text_at(self, site):
        return self.given.splitlines()[site["line"] - 1][site["column"] - 1 :]


@pytest.fixture
def build(tmp_path):
    """Compiles and weaves a paste, and does not run it."""
    numbers = itertools.count()

    def build_paste(text, suffix=".cs", **options):
        text = textwrap.dedent(text).removeprefix("\n")
        path, folder = tmp_path / f"paste{suffix}", tmp_path / f"built{next(numbers)}"
        path.write_bytes(text.encode())
        folder.mkdir()
        return Result(text, single_file.build(str(path), Options(**options), folder))

    return build_paste


@pytest.fixture
def refusal(build):
    def problems_of(text, suffix=".cs", **options):
        with pytest.raises(RefusedError) as refused:
            build(text, suffix, **options)
        return refused.value.problems

    return problems_of
