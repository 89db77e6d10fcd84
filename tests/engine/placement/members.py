"""Writes trace/members.toml anew from TorchSharp's API. Read the difference: each name is one that a stranger may call.

python tests/engine/placement/members.py [OLD_TORCHSHARP_DLL...]

Given old builds, it also adds to old_members.toml what only they have.
"""

import sys
import textwrap
import tomllib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from sharpcheck.engine.mapping import TABLE
from sharpcheck.engine.mapping.convention import Convention
from sharpcheck.engine.mapping.meanings import Meaning
from sharpcheck.engine.placement import guard
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.features.coverage import classification
from sharpcheck.features.coverage.members import read_api

HEADING = """\
# The members of TorchSharp that a trace may call through a row of the mapping that stands for any name.
# tests/engine/placement/members.py writes this file.
"""


def mapped_by_name(api):
    twin_classes = defaultdict(set)
    for member in api.members:
        for owner in (member.type, *member.ancestors):
            twin_classes[owner].add(classification._twin_class(member))
    found = defaultdict(set)
    for member in api.members:
        for kind in twin_classes[member.type] if member.is_tapped and not Meaning(member.name).maps_file else ():
            with suppress(Unmapped):
                rule = TABLE.find(member.site, None, classification._blank(kind))
                if isinstance(rule.run, Convention):
                    rule.run.resolve(member.site, kind)
                if rule.is_open:
                    found[member.type].add(member.name)
    return found


def render(api):
    return _rendered(mapped_by_name(api))


def render_old(api, old_apis):
    current, found = mapped_by_name(api), defaultdict(set)
    for owner, names in tomllib.loads(guard.OLD_MEMBERS.read_text()).items():
        found[f"TorchSharp.{owner}"].update(names.split())
    for old in old_apis:
        for owner, names in mapped_by_name(old).items():
            found[owner] |= names
    only_old = {owner: left for owner, names in found.items() if (left := names - current[owner])}
    return "# These are only in older versions.\n" + _rendered(only_old)


def _rendered(names_by_owner):
    lines = []
    for owner, names in sorted(names_by_owner.items()):
        wrapped = textwrap.wrap(" ".join(sorted(names)), 116)
        quoted = f'"{wrapped[0]}"' if len(wrapped) == 1 else "\n".join(('"""', *wrapped, '"""'))
        lines.append(f'"{owner.removeprefix("TorchSharp.")}" = {quoted}\n')
    return HEADING + "".join(lines)


if __name__ == "__main__":
    installed = read_api()
    guard.MEMBERS.write_text(render(installed))
    guard.OLD_MEMBERS.write_text(render_old(installed, [read_api(Path(each)) for each in sys.argv[1:]]))
