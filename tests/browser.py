"""Real Chromium, for tests of pages. `conftest.py` offers these fixtures to every test."""

import shutil
from pathlib import Path

import pytest

DRAW_ALL = """() => {
    document.querySelectorAll("details").forEach((part) => (part.open = true));
    plots.forEach((plot) => draw(plot));
    return plots.map((plot) => plot.querySelectorAll(".trace, .hm image").length);
}"""


@pytest.fixture(scope="session")
def chromium():
    """The system's Chromium. Tests that need it skip without it."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(chromium):
    """A function that opens a report offline, and returns its Playwright page.

    It draws every figure, unless ``draw=False``, and fails if one is empty. The test fails if the page logs an
    error, opens a dialog or asks the network for anything. Other keywords go to Playwright's `new_page`.
    """
    pages, problems = [], []

    def open_(path, *, draw=True, **options):
        page = chromium.new_page(offline=True, **options)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or problems.append(sent.url))
        page.goto(Path(path).resolve().as_uri())
        if draw:
            traces = page.evaluate(DRAW_ALL)
            assert traces and all(traces), f"traces drawn in each figure: {traces}; {problems}"
        assert not problems
        return page

    yield open_
    for page in pages:
        page.close()
    assert not problems
