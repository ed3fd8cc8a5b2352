"""A headless Chromium, and pages of the workbench in which any script error or policy violation fails the test."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rigray.server.passes import workbench_link
from tests.support import need_service

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, so it must not outlast the module."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need_service(chromium, "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic", no_lookups])


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1360, "height": 860})
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def visit(page):
    """Serves a deployment, follows its link, and opens one of its pages."""

    def visit(app, where=""):
        server = app.serve(0)
        page.goto(workbench_link(server.url, server.token))
        expect(page.get_by_role("heading", name="Topology")).to_be_visible()
        page.goto(f"{server.url}/workbench/#/{where}")
        return server

    return visit
