"""Real Chromium, from PATH or NEURODE_TEST_CHROMIUM."""

import os
import shutil

import pytest

from tests.console.driver import ConsoleDriver

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


# Module scope: Playwright's event loop in this thread must stop before other modules run.
@pytest.fixture(scope="module")
def page():
    """All tests share one tab, as opening a tab takes longer than most tests."""
    path = os.environ.get("NEURODE_TEST_CHROMIUM") or shutil.which("chromium")
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("There is no chromium on PATH, and NEURODE_TEST_CHROMIUM is not set")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS).new_page()


@pytest.fixture(scope="module")
def driver(page):
    return ConsoleDriver(page)


@pytest.fixture
def open_console(driver):
    """Opens a server's console. Any unexpected error that a page logs fails the test."""
    yield driver.open_console
    driver.page.goto("about:blank")
    assert driver.pop_errors() == []
