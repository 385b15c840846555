import re
import subprocess
import sys
from html import escape
from urllib.parse import urljoin

import httpx
import polars as pl
import pytest

import breakeven
from support.browser import chromium, visit
from support.processes import serving
from support.samples import LOANS, loans
from support.traffic import client_of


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


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/models/loans/report?version=9", 404, "loans has no such version; it has: 1"),
        ("/models/loans/report/?version=two", 422, "version: Input should be a valid integer"),
        ("/models/loans/report?<b>=1", 422, "<b>: Extra inputs"),
    ],
)
def test_a_browser_gets_an_error_as_a_page_with_a_way_home(url, path, status, words):
    response = httpx.get(url + path, headers={"accept": "text/html,*/*;q=0.8"})
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert escape(words) in response.text
    assert (
        urljoin(f"http://proxy/prefix{path}", re.search(r'href="([./]+)"', response.text)[1]) == "http://proxy/prefix/"
    )
    assert httpx.get(url + path).json()["error"]["message"].startswith(words)


def test_home_links_to_the_report_of_a_version_that_is_not_live(registry):
    breakeven.policy(registry=registry, cost_fn=3)
    client = client_of(registry)
    (link,) = re.findall(r'href="([^"]*version=[^"]*)"', client.get("/").text)
    assert "This version is not live: version 1 is" in client.get(f"/{link}").text


def test_home_says_what_labels_0_and_1_are_of(tmp_path):
    frame = loans().with_columns((pl.col("status") == "bad").cast(pl.Int64))
    breakeven.train(frame, **LOANS | {"positive": 1}, model="logistic", folds=2, registry=tmp_path)
    assert "Predicts whether “status” is 0 or 1." in client_of(tmp_path).get("/").text


def test_the_server_starts_without_the_reports_libraries():
    script = "import sys, breakeven.api.app; print({'matplotlib', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
