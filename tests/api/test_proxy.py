"""Behind TLS and a path prefix, whether the proxy strips the prefix or leaves it on."""

import ssl

import httpx
import pytest

from support.browser import chromium, visit
from support.nginx import nginx
from support.processes import serving
from support.traffic import ROW

pytestmark = pytest.mark.slow

LOCATIONS = """
location /stripped/ { proxy_pass %(server)s/; proxy_set_header Host $http_host; }
location /risk/kept/ { proxy_pass %(server)s; proxy_set_header Host $http_host; }
"""


@pytest.fixture(scope="module")
def proxy(shared_registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    options = "--default-model", "loans", "--root-path", "/risk/kept", "--log", folder / "log.db"
    with serving(shared_registry, *options) as server, nginx(folder, LOCATIONS % {"server": server.url}) as url:
        yield url, ssl.create_default_context(cafile=folder / "cert.pem")


@pytest.mark.parametrize("prefix", ["/stripped", "/risk/kept"])
@pytest.mark.parametrize("slash", ["", "/"])
def test_no_route_redirects(proxy, prefix, slash):
    with httpx.Client(base_url=proxy[0] + prefix, verify=proxy[1]) as client:
        for path in ("/predict", "/models/review/predict"):
            assert len(client.post(path + slash, json={"rows": [ROW]}).json()["predictions"]) == 1
        for path in ("/v2", "/v2/models/loans", "/metrics", "/health/ready", "/models", "/decisions", "/docs"):
            assert client.get(path + slash).status_code == 200


@pytest.mark.parametrize(("prefix", "docs"), [("/stripped", "docs"), ("/risk/kept", "docs/")])
def test_the_pages_work_in_a_browser_and_stay_under_the_prefix(proxy, prefix, docs):
    root = f"{proxy[0]}{prefix}/"
    with chromium() as browser:
        page, requests, errors = visit(browser, root, ignore_https_errors=True)
        page.click("a[href='models/loans/report']")
        page.wait_for_load_state()
        assert float(page.inner_text("#cost")) > 0
        page.goto(root + docs)
        # The example outcome names no real decision, so trying it records nothing.
        for path, status in (("/predict", 200), ("/outcomes", 422)):
            page.click(f".opblock-summary-path[data-path='{path}']")
            with page.expect_response(root + path[1:]) as answered:
                page.locator("button.execute").last.click()
            assert answered.value.status == status
    assert [error for error in errors if "status of 422" not in str(error)] == []
    assert [request for request in requests if not request.startswith((root, "data:"))] == []
