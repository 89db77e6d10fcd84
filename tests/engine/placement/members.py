"""Writes trace/members.toml anew from TorchSharp's API. Read the difference: each name is one that a stranger may call.

python tests/engine/placement/members.py [OLD_TORCHSHARP_DLL...]
"""

import textwrap
from collections import defaultdict
from contextlib import suppress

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
    lines = []
    for owner, names in sorted(mapped_by_name(api).items()):
        wrapped = textwrap.wrap(" ".join(sorted(names)), 116)
        quoted = f'"{wrapped[0]}"' if len(wrapped) == 1 else "\n".join(('"""', *wrapped, '"""'))
        lines.append(f'"{owner.removeprefix("TorchSharp.")}" = {quoted}\n')
    return HEADING + "".join(lines)


if __name__ == "__main__":
    guard.MEMBERS.write_text(render(read_api()))
