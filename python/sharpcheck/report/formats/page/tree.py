"""The module tree, with the first difference marked."""

from collections.abc import Hashable, Iterator
from itertools import groupby

from sharpcheck.model.findings import Finding
from sharpcheck.model.history import ListedTensor, TensorSlot
from sharpcheck.report.formats.page.links import Links
from sharpcheck.report.formats.page.markup import Content, Html, count, tag
from sharpcheck.report.formats.page.models import Models, ModuleNode

_MOST_ROOTS = 16
_MOST_MARKED_TENSORS = 4
"""A finding about more is shown on the module that holds them all."""
_LEAST_FOLDED = 3
_SMALL_TREE = 24
_OPEN_ENTRIES, _MOST_ENTRIES = 6, 1500


def render(models: Models, links: Links) -> Content:
    return _Tree(models, links).render() if models.roots else None


class _Tree:
    def __init__(self, models: Models, links: Links) -> None:
        self._models, self._links = models, links
        self._marks: dict[ModuleNode | TensorSlot, list[Finding]] = {}
        self._leading: set[ModuleNode] = set()
        """The modules that hold something marked."""
        self._open: set[ModuleNode] = set()
        self._room = _MOST_ENTRIES
        self._is_small = len(models.nodes) + len(models.held) <= _SMALL_TREE
        for finding in links.findings:
            self._mark(finding)
        pairs = links.report.port.pairs if links.report.port else ()
        self._originals = {
            models.slot_named(name): " + ".join(pair.original)
            for pair in pairs
            if _spelling_aside(pair.port) != _spelling_aside(pair.original)
            for name in pair.port
        }

    def render(self) -> Html:
        roots = self._models.roots
        kept = set(sorted(roots, key=lambda root: (root not in self._open, root not in self._leading))[:_MOST_ROOTS])
        first = self._links.first
        is_outside = first is not None and not any(first in each for each in self._marks.values())
        return tag(
            "section.modules",
            tag("h3", "Modules"),
            tag("p.quiet", "The first difference is not tied to any one of these.") if is_outside else None,
            tag("ul.tree", [self._module(root) for root in roots if root in kept]),
            tag("p.quiet", f"Not shown: {count(len(roots) - len(kept), 'more model')}.")
            if kept != set(roots)
            else None,
        )

    def _mark(self, finding: Finding) -> None:
        node, slots = self._models.subjects_of(finding)
        owners = [self._models.nodes[slot.module] for slot in slots if slot.module is not None]
        targets: list[ModuleNode | TensorSlot]
        if not slots:
            targets = list(owners := [node] if node else [])
        elif len(slots) <= _MOST_MARKED_TENSORS:
            targets = list(slots)
        else:
            targets = list(owners := _common_owners(owners))
        for target in dict.fromkeys(targets):
            self._marks.setdefault(target, []).append(finding)
        leading = {each for owner in owners for each in owner.lineage}
        self._leading |= leading
        if finding is self._links.first:
            self._open |= leading

    def _module(self, node: ModuleNode, alike: list[ModuleNode] | None = None) -> Html:
        self._room -= 1
        name = f"{node.name} \N{HORIZONTAL ELLIPSIS} {alike[-1].name}" if alike else node.name
        facts = [node.module.type] if node.parent else [f"line {node.module.line}"] * bool(node.module.line)
        facts += [f"the same as {node.same_as.path or node.same_as.name}"] if node.same_as else []
        facts += [f"{size:,} weights"] if (size := node.size) and (node.children or not node.parent) else []
        facts += [f"{len(alike)} alike"] if alike else []
        label = self._label(node, name, ", ".join(facts))
        if node.same_as or not (node.children or node.module.tensors):
            return tag("li", label)
        if self._room <= 0 and node not in self._leading:
            return tag("li", label, tag("span.quiet", " \N{HORIZONTAL ELLIPSIS}"))
        is_open = node in self._open or self._is_small or (node.parent is None and len(self._models.roots) <= 2)
        return tag("li", tag("details", tag("summary", label), tag("ul", self._contents(node)), open=is_open))

    def _contents(self, node: ModuleNode) -> Iterator[Html]:
        entries: list[ListedTensor | list[ModuleNode]] = list(node.module.tensors)
        for _, group in groupby(node.children, self._likeness):
            run = list(group)
            entries += [run] if len(run) >= _LEAST_FOLDED else [[each] for each in run]

        def is_marked(entry: ListedTensor | list[ModuleNode]) -> bool:
            if isinstance(entry, ListedTensor):
                return TensorSlot(node.id, entry.name) in self._marks
            return entry[0] in self._leading

        def item(entry: ListedTensor | list[ModuleNode]) -> Html:
            if isinstance(entry, ListedTensor):
                return self._tensor(node, entry)
            return self._module(entry[0], entry if len(entry) > 1 else None)

        for has_marks, stretch in groupby(entries, is_marked):
            listed = list(stretch)
            items = [item(entry) for entry in listed if has_marks or self._room > 0]
            if len(items) < len(listed):
                items.append(tag("li.quiet", f"and {len(listed) - len(items):,} more"))
            if has_marks or len(items) <= _SMALL_TREE:
                yield from items
            else:
                more = tag("summary.quiet", f"{len(listed) - _OPEN_ENTRIES:,} more")
                yield from (*items[:_OPEN_ENTRIES], tag("li", tag("details", more, tag("ul", items[_OPEN_ENTRIES:]))))

    def _tensor(self, node: ModuleNode, held: ListedTensor) -> Html:
        self._room -= 1
        slot = TensorSlot(node.id, held.name)
        facts = f"{list(held.shape)}{', buffer' if held.is_buffer else ''}"
        if original := self._originals.get(slot):
            facts += f", in the original {original}"
        return tag("li", self._label(slot, held.name, facts))

    def _label(self, target: ModuleNode | TensorSlot, name: str, facts: str) -> Html:
        findings = self._marks.get(target, [])
        is_first = any(each is self._links.first for each in findings)
        badges = [
            (" ", self._links.badge(each, " first difference" if each is self._links.first else None))
            for each in findings
        ]
        return tag("span.first" if is_first else "span", tag("code", name), " ", tag("span.quiet", facts), badges)

    def _likeness(self, node: ModuleNode) -> Hashable:
        """Numbered parts that are built alike, such as a transformer's blocks, are shown once."""
        is_numbered = node.name[-1:].isdecimal()
        return (node.name.rstrip("0123456789"), _build_of(node)) if is_numbered and node not in self._leading else node


def _spelling_aside(names: tuple[str, ...]) -> list[str]:
    return [name.replace("_", "").lower() for name in names]


def _build_of(node: ModuleNode) -> Hashable:
    return node.module.type, node.module.tensors, node.same_as, tuple((it.name, _build_of(it)) for it in node.children)


def _common_owners(owners: list[ModuleNode]) -> list[ModuleNode]:
    """In each model, the innermost module that holds them all."""
    shared: dict[ModuleNode, list[ModuleNode]] = {}
    for lineage in (owner.lineage for owner in owners):
        known = shared.get(lineage[0], lineage)
        shared[lineage[0]] = [one for one, other in zip(known, lineage, strict=False) if one is other]
    return [lineage[-1] for lineage in shared.values()]
