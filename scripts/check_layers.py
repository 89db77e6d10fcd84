"""Fails if an import points up the layers, or if modules or folders import each other in a circle.

It holds the two import-linter contracts in pyproject.toml, with ruff's import graph. conda-forge's import-linter cannot
be installed everywhere that the linters run.
"""

import graphlib
import json
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

ROOT = Path(__file__).parents[1]

Module: TypeAlias = tuple[str, ...]
Imports: TypeAlias = list[tuple[Module, Module]]


def read_imports(package: Path) -> Imports:
    """Those inside functions and those for type checking too."""
    command = ["ruff", "analyze", "graph", "--quiet", "--type-checking-imports", package.name]
    graph = json.loads(subprocess.run(command, cwd=package.parent, capture_output=True, check=True).stdout)

    def module(file: str) -> Module:
        return Path(file).with_suffix("").parts[1:]

    return [(module(file), module(each)) for file, imported in graph.items() for each in imported]


def upward(imports: Imports, layers: list[str]) -> Iterator[str]:
    """`layers` are from the top. Those on one line, with | between, may not import each other."""
    depth = {name.strip(): at for at, line in enumerate(["__init__", *layers]) for name in line.split("|")}
    for name in sorted({module[0] for pair in imports for module in pair} - depth.keys()):
        yield f"{name} is in no layer"
    for importer, imported in imports:
        if importer[0] != imported[0] and depth.get(importer[0], -1) >= depth.get(imported[0], len(depth)):
            yield f"{'.'.join(importer)} imports {'.'.join(imported)}, which is not in a lower layer"


def circles(imports: Imports) -> Iterator[str]:
    """Among the modules and folders of each folder."""
    folders: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for importer, imported in imports:
        if importer != imported:
            at = next(at for at, names in enumerate(zip(importer, imported, strict=False)) if names[0] != names[1])
            folders[importer[:at]][importer[at]].add(imported[at])
    for folder, graph in sorted(folders.items()):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"a circle in {'.'.join(folder) or 'the package'}: {' imports '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    found = read_imports(ROOT / "python" / "sharpcheck")
    sys.exit("\n".join([*upward(found, contracts[0]["layers"]), *circles(found)]) or 0)
