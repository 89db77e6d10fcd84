"""Notes which lines each gradient passes on its way to an update, to name the line at which a wrong one went astray."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from sharpcheck.model.events import Site

Line: TypeAlias = tuple[str, int]
Route: TypeAlias = dict[Line, Site]
"""In order. Nobody changes one that a tensor has."""


def line_of(site: Site) -> Line:
    return site.file, site.line


@dataclass
class Handlings:
    """What has been done with the gradients of one parameter in one step."""

    usual: Route = field(default_factory=dict)
    """The lines that any gradient of these replicas has passed on its way to an update."""
    ran: Route = field(default_factory=dict)
    computed: Route = field(default_factory=dict)
    readers: dict[Site, list[Hashable]] = field(default_factory=dict)
    """For each call, the replicas whose gradients it has taken as the backward left them."""
    cleared_at: Site | None = None
    """The program's latest call that cleared any gradient."""

    def skipped(self, route: Route) -> Site | None:
        """A line that other gradients pass, in other steps or on other devices, or whose result was thrown away."""
        missing = [site for line, site in self.usual.items() if line not in route]
        never = [each for each in missing if line_of(each) not in self.ran]
        unused = [site for line, site in self.computed.items() if line not in route]
        return next(iter([*never, *reversed(missing), *reversed(unused)]), None)

    def leaving_out(self, absent: Iterable[Hashable]) -> Site | None:
        """The first call that goes through the replicas and misses one of these."""
        for site, readers in self.readers.items():
            if len(readers) > 1 and any(each not in readers for each in absent):
                return site
        return None

    def has_read(self, replicas: Iterable[Hashable]) -> bool:
        return all(any(each in readers for readers in self.readers.values()) for each in replicas)
