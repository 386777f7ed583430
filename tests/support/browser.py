from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.daemons import find


@contextmanager
def chromium(**options):
    """A page in a real browser, whose script errors fail the test."""
    program, errors = find("chromium", "chromium"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        try:
            page = browser.new_page(**options)
            page.on("pageerror", errors.append)
            yield page
        finally:
            browser.close()
    assert errors == []
