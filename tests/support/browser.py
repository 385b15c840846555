"""Headless Chromium, with a record of what a page requests and complains of."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support.programs import program


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def visit(browser, url, **options):
    """The page, and the lists that gather its requests and its errors."""
    page, requests, errors = browser.new_page(**options), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(url)
    return page, requests, errors
