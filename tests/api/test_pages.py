import subprocess
import sys

import httpx
import pytest

from support.browser import chromium, visit
from support.processes import serving


@pytest.fixture(scope="module")
def url(shared_registry):
    with serving(shared_registry, "--default-model", "loans") as server:
        yield server.url


def test_home_leads_to_a_report_and_to_docs_whose_example_succeeds(url):
    with chromium() as browser:
        page, requests, errors = visit(browser, url)
        page.click("a[href='models/amounts/report']")
        cost = httpx.get(f"{url}/models/amounts/threshold").json()["cost_per_row"]
        page.wait_for_load_state()
        assert page.inner_text("#cost") == f"{cost:.4g}"
        page.go_back()
        page.click("text=API docs")
        page.click(".opblock-summary-path[data-path='/predict']")
        with page.expect_response(lambda response: "/predict" in response.url) as answered:
            page.click("button.execute")
        assert answered.value.json()["predictions"][0]["label"] in ("good", "bad")
    assert errors == []
    assert [request for request in requests if not request.startswith((url, "data:"))] == []


@pytest.mark.parametrize("path", ["/models/none/report", "/models/loans/report?version=9", "/docs/other.js"])
def test_what_is_not_there_is_404(url, path):
    response = httpx.get(url + path)
    assert (response.status_code, response.json()["error"]["code"]) == (404, "not_found")


def test_the_server_starts_without_the_reports_libraries():
    script = "import sys, breakeven.api.app; print({'matplotlib', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
