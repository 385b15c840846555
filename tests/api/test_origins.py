import pytest

from support.traffic import ROW, client_of


@pytest.fixture(scope="module")
def client(shared_registry, tmp_path_factory):
    log = str(tmp_path_factory.mktemp("log") / "decisions.db")
    with client_of(shared_registry, default_model="loans", log=log, allow_host=("Scoring.example",)) as client:
        yield client


@pytest.mark.parametrize(
    "origin", ["https://evil.example", "null", "", "http://localhost:3000", "http://127.0.0.1", "http://localhost.evil"]
)
def test_another_sites_page_cannot_record_an_outcome(client, origin):
    [answer] = client.post("/predict", json={"rows": [ROW]}).json()["predictions"]
    outcomes = {"outcomes": [{"decision_id": answer["decision_id"], "label": "bad"}]}
    reply = client.post("/outcomes", json=outcomes, headers={"Origin": origin, "Content-Type": "text/plain"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "forbidden")
    assert client.get(f"/decisions/{answer['decision_id']}").json()["outcome"] is None


@pytest.mark.parametrize("host", ["evil.example:8000", "localhost.evil.example", "127.0.0.1.evil.example", "printer"])
def test_a_page_that_points_its_own_name_here_cannot_read(client, host):
    reply = client.get("/decisions", headers={"Host": host})
    assert (reply.status_code, "--allow-host" in reply.text) == (403, True)
    assert client.get("/health/ready", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "127.0.0.1:8000", "Content-Type": "application/x-www-form-urlencoded"},
        {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
        {"Host": "LOCALHOST.:9"},
        {"Host": "scoring.example", "Origin": "https://scoring.example"},
        {"Host": "127.0.0.1:8000", "Origin": "https://scoring.example:8443"},
    ],
)
def test_programs_the_servers_own_pages_and_a_named_proxy_may_call(client, headers):
    assert client.post("/predict", json={"rows": [ROW]}, headers=headers).status_code == 200


def test_a_server_that_is_open_to_its_network_answers_to_private_names_too(registry):
    client = client_of(registry, allow_unauthenticated=True)
    hosts = "breakeven:8000", "scoring.risk.svc.cluster.local", "host.docker.internal", "evil.example"
    assert [client.get("/models", headers={"Host": host}).status_code for host in hosts] == [200, 200, 200, 403]


def test_with_a_key_any_name_will_do(registry):
    headers = {"Host": "a.example", "Origin": "https://b.example", "Authorization": "Bearer k"}
    assert client_of(registry, api_keys=("k",)).get("/models", headers=headers).status_code == 200
