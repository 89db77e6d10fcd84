import itertools
import shutil
from contextlib import closing

import pytest

import sharpcheck
from report.formats.page.browser import Browser


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with closing(Browser(program, tmp_path_factory.mktemp("profile"))) as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a file, or the page of some reports, and checks what must hold of every page."""
    numbers = itertools.count()

    def open_page(*reports, path=None, **options):
        if path is None:
            path = tmp_path / f"page{next(numbers)}.html"
            path.write_text(sharpcheck.render_html(*reports), encoding="ascii")
        browser.open(path, **options)
        assert browser.requests == [path.as_uri()]
        assert browser.complaints == []
        identities = browser.each("[id]", "'#' + it.id")
        assert len(set(identities)) == len(identities)
        assert set(browser.each("[href]", "it.getAttribute('href')")) <= set(identities)
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not [path for path in browser.each("path", "it.getAttribute('d')") if "n" in path]
        return browser

    return open_page
