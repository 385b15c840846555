import pytest

from breakeven.api.server.keys import check_exposure, read_keys
from breakeven.api.settings import Settings
from breakeven.errors import InputError
from support.processes import cli
from support.traffic import ROW, client_of

OPEN = ["/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/v2/models/loans/ready", "/docs"]
ANY_KEY = ["/models", "/models/loans", "/v2", "/v2/models/loans", "/openapi.json", "/prometheus"]
FULL = ["/", "/metrics", "/threshold", "/drift", "/decisions", "/models/loans/metrics/live", "/models/loans/report"]


@pytest.fixture(scope="module")
def client(shared_registry, tmp_path_factory):
    log = str(tmp_path_factory.mktemp("log") / "decisions.db")
    keys = {"api_keys": ("old", "full"), "predict_keys": ("narrow",)}
    with client_of(shared_registry, default_model="loans", log=log, **keys) as client:
        yield client


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def statuses(client, method, path, **more):
    return [client.request(method, path, headers=bearer(key), **more).status_code for key in (None, "narrow", "full")]


@pytest.mark.parametrize("path", OPEN + ANY_KEY + FULL)
def test_each_route_needs_its_key(client, path):
    expected = [200, 200, 200] if path in OPEN else [401, 200, 200] if path in ANY_KEY else [401, 403, 200]
    assert statuses(client, "GET", path) == expected


def test_a_predict_key_predicts_but_neither_reads_the_log_nor_posts_outcomes(client):
    for path in ("/predict", "/models/loans/predict"):
        assert statuses(client, "POST", path, json={"rows": [ROW]}) == [401, 200, 200]
    [answer] = client.post("/predict", json={"rows": [ROW]}, headers=bearer("old")).json()["predictions"]
    assert statuses(client, "GET", f"/decisions/{answer['decision_id']}") == [401, 403, 200]
    assert statuses(
        client, "POST", "/outcomes", json={"outcomes": [{"decision_id": answer["decision_id"], "label": "bad"}]}
    ) == [401, 403, 200]
    assert statuses(client, "GET", "/no/such/route") == [401, 403, 404]


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer ful", b"Bearer fulll", b"full", b"Bearer \xff", b"Basic a"]
)
def test_anything_but_a_key_is_401(client, header):
    reply = client.get("/models", headers={b"Authorization": header})
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "unauthorized")
    assert reply.headers["www-authenticate"].startswith("Bearer")


def test_a_browser_may_read_with_the_key_as_its_password_but_not_post(client):
    assert "Basic" in client.get("/").headers["www-authenticate"]
    assert client.get("/metrics", auth=("anyone", "full")).status_code == 200
    assert client.get("/metrics", headers={"Authorization": "bearer full"}).status_code == 200
    assert client.post("/outcomes", json={"outcomes": []}, auth=("anyone", "full")).status_code == 401


def test_a_refusal_under_v2_is_in_that_protocols_shape(client):
    reply = client.post("/v2/models/loans/infer", json={})
    assert (reply.status_code, type(reply.json()["error"])) == (401, str)


def test_openapi_says_which_routes_take_a_key(client):
    document = client.get("/openapi.json", headers=bearer("full")).json()
    assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
    assert document["paths"]["/predict"]["post"]["security"] == [{"key": []}]
    assert document["paths"]["/health/live"]["get"]["security"] == []


def test_keys_come_from_the_environment_and_a_file(monkeypatch, tmp_path):
    monkeypatch.setenv("KEYS", " one, two,")
    (file := tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# checkout, 2026\r\nthree\r\n\r\nfour \r\n")
    assert read_keys("KEYS", str(file), "--file") == ("one", "two", "three", "four")
    for content in (b"", b"# none\n", b"s3cret # the till", b'"s3cret"', "s3cret".encode("utf-16")):
        file.write_bytes(content)
        with pytest.raises(InputError, match="--file") as refusal:
            read_keys("KEYS", str(file), "--file")
        assert "s3cret" not in refusal.value.message


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "scoring.example"])
def test_beyond_loopback_needs_a_key_or_a_named_choice(host):
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        check_exposure(Settings(host=host))
    check_exposure(Settings(host=host, predict_keys=("k",)))
    check_exposure(Settings(host=host, allow_unauthenticated=True))


def test_a_key_cannot_be_of_both_kinds():
    with pytest.raises(InputError, match="both"):
        check_exposure(Settings(api_keys=("k",), predict_keys=("k",)))


def test_the_command_checks_its_exposure_before_anything_else(tmp_path, monkeypatch):
    # The registry is empty, so no port opens whichever way the check goes.
    serve = "serve", "--registry", tmp_path, "--host", "0.0.0.0"
    monkeypatch.setenv("BREAKEVEN_API_KEYS", " ")
    assert "--allow-unauthenticated" in cli(*serve).err
    assert "holds no model" in cli(*serve, "--allow-unauthenticated").err
    monkeypatch.setenv("BREAKEVEN_API_KEYS", "k")
    assert "holds no model" in cli(*serve).err
