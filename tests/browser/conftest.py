"""Real Chromium, driven by Playwright. The system's own build is used, so none is downloaded."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright runs an event loop on this thread while it is open."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("these tests need Chromium on the PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=program)
        yield opened
        opened.close()


@pytest.fixture
def page(browser):
    """A page in a fresh profile."""
    expect.set_options(timeout=PATIENCE_MS)
    with browser.new_context(viewport={"width": 1280, "height": 1200}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def photograph():
    """`photograph(page, name)` saves a picture to look at, if SCREENSHOTS names a folder."""

    def save(page, name):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=os.path.join(folder, f"{name}.png"))

    return save
