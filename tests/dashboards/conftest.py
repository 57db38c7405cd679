"""One browser, and one dashboard on one store, for all tests of pages. Each test names its own experiment."""

import shutil
import subprocess
import sys

import pytest
from browsing import QUIET
from playwright.sync_api import sync_playwright
from support import started


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def server(store):
    command = (sys.executable, "-m", "dask_ballast.cli", "dashboard", "--port", 0, "--store", store)
    with started(*command, stdout=subprocess.PIPE, text=True) as process:
        process.address = process.stdout.readline().split()[-1]
        yield process


@pytest.fixture
def address(server):
    return server.address


# Playwright keeps an event loop running in this thread, which tests of other folders must not meet.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_context(
            viewport={"width": 1280, "height": 800}
        )


@pytest.fixture
def page(browser):
    problems, page = [], browser.new_page()
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    yield page
    page.close()
    assert problems == []
