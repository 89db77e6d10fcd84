"""What a trace may call. It may come from a stranger, and the mapping looks many of its names up in PyTorch."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.mapping.convention import Convention
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model.events import Site

MEMBERS = Path(__file__).with_name("members.toml")
OLD_MEMBERS = MEMBERS.with_name("old_members.toml")


class GuardedGlobals(TwinGlobals):
    is_trusted = False

    def run(self, rule: Rule, call: Invocation) -> Any:
        if rule.is_open and not self.is_trusted and not is_listed(call.site):
            if meaning_of(call.site).maps_file:
                # The other calls that save or load are given their bytes by the trace.
                raise Unmapped("it reads a file, which a replay never does")
            if isinstance(rule.run, Convention):
                # This only looks the name up, and gives the live run's reason where PyTorch lacks it.
                rule.run.resolve(call.site, type(call.receiver))
            raise Unmapped("it is not among the members of TorchSharp that a trace may call")
        return super().run(rule, call)


def is_listed(site: Site) -> bool:
    return (site.type, site.name) in _members()


@cache
def _members() -> set[tuple[str, str]]:
    tables = [tomllib.loads(path.read_text(encoding="utf-8")) for path in (MEMBERS, OLD_MEMBERS)]
    return {(f"TorchSharp.{owner}", name) for table in tables for owner in table for name in table[owner].split()}
