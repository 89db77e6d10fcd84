import re
from functools import cache

import pytest
from markdown_it import MarkdownIt

from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def _links(page):
    """The file and the anchor of each relative link or image."""
    addresses = (token.attrGet("href") or token.attrGet("src") for token in _inline(page))
    parts = (address.partition("#") for address in addresses if address and "://" not in address)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in _links(page)
        if not target.exists() or (anchor and anchor not in _anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {target for target, _ in _links(ROOT / "README.md")}


@pytest.mark.parametrize("name", ["docs/design.md", "CONTRIBUTING.md"])
def test_the_source_paths_that_a_page_names_exist(name):
    spans = (token.content for token in _inline(ROOT / name) if token.type == "code_inline")
    paths = [span for span in spans if re.fullmatch(r"[\w.]+/[\w./]*", span) and "_built" not in span]
    assert paths
    assert not [path for path in paths if not any((top / path).exists() for top in (ROOT, ROOT / "python/sharpcheck"))]
