import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that must have raised no error by the end of the test."""
    with browser.new_context(viewport={"width": 1440, "height": 860}) as context:
        context.set_default_timeout(60_000)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


@pytest.fixture
def promtool():
    return shutil.which("promtool") or pytest.skip("promtool is not installed")
