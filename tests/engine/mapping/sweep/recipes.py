"""What makes a member's arguments valid. The data is in arguments/, whose first file explains the keys."""

import re
import tomllib
from fnmatch import translate
from functools import cache
from pathlib import Path


@cache
def _rows():
    paths = sorted(Path(__file__).with_name("arguments").glob("*.toml"))
    rows = [row for path in paths for row in tomllib.loads(path.read_text()).items()]
    return [(re.compile("|".join(map(translate, patterns.split()))), row) for patterns, row in rows]


@cache
def recipe_for(*names):
    """All the rows that match one of the names, the later ones overriding the earlier."""
    recipe = {}
    for pattern, row in _rows():
        if any(map(pattern.match, names)):
            recipe |= row
    return recipe


def subject_of(member):
    """The class that a member belongs to or makes, or else its own name."""
    is_of_object = not member.is_static and member.owner != "torch.Tensor"
    return member.owner.rpartition(".")[2] if is_of_object else member.name.rstrip("_")


def recipe_of(member):
    subject, signature = subject_of(member), member.signature.replace(", ", ",").replace(" ", ":")
    return recipe_for(subject, member.path.rstrip("_"), signature, *(f"<{each}>" for each in _families(member)))


def rank_of(name):
    found = re.search(r"(\d)d", name)
    return int(found[1]) if found else 2


def _families(member):
    own = [member.type, *member.ancestors] if not member.is_static else []
    return [name.rpartition(".")[2] for name in own]
