"""Headless Chromium. Import the fixture into a test module."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


# Not for the session: Playwright holds an event loop, which would break `asyncio.run` in later tests.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = (
            shutil.which("chromium")
            or shutil.which("chromium-browser")
            or playwright.chromium.executable_path
        )
        if not Path(path).exists():
            pytest.skip("There is no Chromium: put one on PATH, or run `playwright install chromium`")
        # It may look up no name, so a page that needed the network would fail.
        yield playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
