"""Chromium, driven by Playwright. `conftest.py` offers these fixtures to every test in this folder."""

import shutil

import pytest

from real import PATIENCE


@pytest.fixture(scope="module")
def browser():
    """It ends with its module: Playwright keeps an asyncio loop running, which other tests cannot bear."""
    from playwright.sync_api import expect, sync_playwright

    if (program := shutil.which("chromium")) is None:
        pytest.fail("chromium is not on PATH: install it, as .ci/run does", pytrace=False)
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A tab with its own storage. An uncaught error, or a breach of the page's policy, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-GB") as context:
        context.set_default_timeout(1000 * PATIENCE)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error.stack or error.message))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
    assert not faults
