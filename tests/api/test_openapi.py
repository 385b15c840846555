"""Every route's real replies against the schema that the same server publishes."""

import shutil
from itertools import product

import pytest
from fastapi.routing import iter_route_contexts
from jsonschema import Draft202012Validator, ValidationError

import breakeven
from support.bodies import columns_of, tensors
from support.samples import LOANS, grades, loans
from support.traffic import ROW, client_of

pytestmark = pytest.mark.slow

NAMES = ["loans", "amounts", "review", "grades", "audited", "sorted"]
UNLISTED = {"/", "/docs", "/docs/{file}", "/openapi.json", "/models/{name}/predict"}
NOT_JSON = {"/prometheus", "/models/{name}/report", "/models/{name}/report/live"}


@pytest.fixture(scope="module")
def models(shared_registry, tmp_path_factory):
    """`audited` has an id column and reason codes too, and `sorted` is audited, with three classes and two actions."""
    path = shutil.copytree(shared_registry, tmp_path_factory.mktemp("openapi") / "models")
    quick = {"registry": path, "model": "logistic", "folds": 2}
    codes = {"reasons": {"A1": {"text": "Amount too high", "features": ["amount"]}}}
    table = loans().with_row_index("ref")
    breakeven.train(table, **LOANS, name="audited", id="ref", audit="owner", reason_codes=codes, **quick)
    costs = {"actions": {"keep": {"A": 0, "B": 1, "C": 4}, "drop": {"A": 3, "B": 1, "C": 0}}}
    breakeven.train(grades(), target="grade", name="sorted", audit="kind", costs=costs, **quick)
    return path


def closed(schema):
    """A published schema leaves room for later fields. This one does not."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if "properties" in schema else {}
    )


class Contract:
    def __init__(self, client, name="loans"):
        self.client, self.name, self.answered = client, name, set()
        self.document = client.get("/openapi.json").json()
        self.paths = self.document["paths"]

    def hold(self, value, described):
        schema = described["content"]["application/json"]["schema"]
        assert schema
        Draft202012Validator(closed(schema | {"components": self.document["components"]})).validate(value)

    def ask(self, path, query="", body=None, status=200, **places):
        method = "get" if body is None else "post"
        operation = self.paths[path][method]
        url = path.format(**{"name": self.name, "version": 1, "list_name": "stolen"} | places)
        reply = self.client.request(method, f"{url}?{query}", json=body)
        assert reply.status_code == status, reply.text
        if status == 200:
            self.answered.add(path)
            if path in NOT_JSON:
                return None
            if body is not None:
                self.hold(body, operation["requestBody"])
        self.hold(reply.json(), operation["responses"]["200" if status == 200 else f"{status // 100}XX"])
        return reply.json()

    def example(self, path):
        return self.paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]


@pytest.mark.parametrize("name", NAMES)
def test_every_reply_is_as_its_schema_says(models, tmp_path, name):
    model = breakeven.load(name, registry=models)
    with client_of(models, default_model=name, log=str(tmp_path / "log.db")) as client:
        api = Contract(client, name)
        curves = ["/threshold/curve", "/models/{name}/threshold/curve"]
        has_curve = model.policy.costs.two_way
        assert ("/threshold/curve" in api.paths) == has_curve
        reading = [path for path, own in api.paths.items() if "get" in own and "{decision_id}" not in path]
        api.ask("/lists/{list_name}", body={"add": ["4111"], "expires": "7d"})
        for path in reading:
            if "report" not in path or name == "loans":
                api.ask(path, status=200 if has_curve or path not in curves else 422)

        own_id = model.schema.identifier or "id"
        rows = [model.example() | {own_id: key} for key in ("a", 2, None)]
        rows[0][model.schema.names[0]] = 1e12
        made = api.ask("/predict", body={"rows": rows})
        assert made["warnings"]
        explained = api.ask(f"/models/{name}/predict", "reasons=9", {"columns": columns_of(rows)})
        for path in api.paths:
            if path.endswith(("/infer", "/predict")):
                api.ask(path, body=api.example(path))
                api.ask(path, body={"rows": [{}]}, status=422)
        api.ask("/v2/models/{name}/infer", "reasons=2", tensors(rows) | {"id": "mine"})

        keys = [prediction["decision_id"] for prediction in made["predictions"] + explained["predictions"]]
        for labelled in (keys[:1], keys):
            outcomes = [{"decision_id": key, "label": model.classes[at % 2]} for at, key in enumerate(labelled)]
            api.ask("/outcomes", body={"outcomes": outcomes})
            assert api.ask("/metrics/live")["rows"] == min(len(labelled), 4)  # Two ids were sent twice.
            for path in ("/drift", "/decisions"):
                api.ask(path)
            api.ask("/decisions/{decision_id}", decision_id=keys[-1])
        if has_curve:
            for query in ("max_flag_rate=0.05", "threshold=1", "cost_fn=900&cost_tp=1"):
                api.ask("/threshold", query)
                api.ask("/threshold/curve", query)
            api.ask("/metrics", "threshold=1")

        for path in api.paths:
            if "{name}" in path:
                api.ask(path, body={} if "post" in api.paths[path] else None, name="absent", status=404)
        api.ask("/decisions/{decision_id}", decision_id="absent", status=404)
        api.ask("/metrics", "threshold=2", status=422)
        api.ask("/v2/models/{name}/versions/{version}", version=0, status=422)
        api.ask("/v2/models/{name}/versions/{version}", version=9, status=404)

        routes = {route.path for route in iter_route_contexts(client.app.routes)}
        skipped = {*([] if has_curve else curves), *(path for path in reading if "report" in path and name != "loans")}
        assert routes - api.answered == UNLISTED | skipped


def parts(schema):
    if isinstance(schema, dict):
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from parts(part)


def test_the_document_has_what_a_generator_of_clients_needs(models, tmp_path):
    with client_of(models, default_model="audited", log=str(tmp_path / "log.db")) as client:
        document = client.get("/openapi.json").json()
    schemas, every = document["components"]["schemas"], list(parts(document))
    assert [own for own in every if own.get("type") == "array" and not own.get("items")] == []
    assert [own for own in every if "enum" in own and "type" not in own] == []
    assert {own["$ref"].removeprefix("#/components/schemas/") for own in every if "$ref" in own} == schemas.keys()
    names = [own["operationId"] for own in every if "operationId" in own]
    assert len(set(names)) == len(names) == sum(map(len, document["paths"].values()))
    for path, media in (("/prometheus", "text/plain"), ("/models/{name}/report", "text/html")):
        assert list(document["paths"][path]["get"]["responses"]["200"]["content"]) == [media]
    # A generated client can send and read only the fields that are named.
    assert "id" in schemas["loans.Row"]["properties"]
    assert "ref" in schemas["audited.Row"]["properties"]
    assert {"id", "reasons", "decision_id"} <= schemas["audited.Prediction"]["properties"].keys()
    assert "reasons" in [own["name"] for own in document["paths"]["/predict"]["post"]["parameters"]]


def test_a_field_that_the_schema_lacks_is_noticed(registry):
    with client_of(registry) as client:
        api = Contract(client)
        reply = api.ask("/metrics")
        reply["cost"]["stray"] = 1
        with pytest.raises(ValidationError, match="stray"):
            api.hold(reply, api.paths["/metrics"]["get"]["responses"]["200"])


@pytest.mark.parametrize("default", [None, "review"])
def test_all_that_is_listed_works_with_its_example_and_each_name_that_is_offered(shared_registry, tmp_path, default):
    registry = shutil.copytree(shared_registry, tmp_path / "models")
    breakeven.policy("grades", registry=registry, no_limits=True, promote=True)
    wider = loans(300).with_columns(extra=loans(300, seed=1)["age"])
    breakeven.train(wider, **LOANS, name="loans", model="logistic", folds=2, registry=registry)
    breakeven.promote("loans", version=2, share=0.99, force=True, registry=registry)
    with client_of(registry, default_model=default, api_keys=("full",), predict_keys=("narrow",)) as client:
        client.headers["Authorization"] = "Bearer full"
        paths = client.get("/openapi.json").json()["paths"]
        assert not {"/outcomes", "/decisions", "/models/{name}/drift"} & set(paths)
        assert ("/predict" in paths) == bool(default)
        for path, operations in paths.items():
            [(method, operation)] = operations.items()
            places = {own["name"]: own for own in operation.get("parameters", ()) if own["in"] == "path"}
            choices = [own["schema"].get("enum", [own["example"]]) for own in places.values()]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
            for values in product(*choices) if "report" not in path else ():
                url = path.format(**dict(zip(places, values, strict=True)))
                for key, refusal in (("full", None), ("narrow", 403), ("wrong", 401)):
                    reply = client.request(method, url, json=body, headers={"Authorization": f"Bearer {key}"})
                    assert reply.status_code == (refusal if str(refusal) in operation["responses"] else 200), url


def test_with_keys_the_docs_say_how_to_give_one_and_refusals_are_as_described(registry):
    with client_of(registry, api_keys=("full",), predict_keys=("narrow",)) as client:
        assert "Authorize" in client.get("/docs").text
        client.headers["Authorization"] = "Bearer narrow"
        api = Contract(client)
        api.ask("/metrics", status=403)
        del client.headers["Authorization"]
        api.ask("/predict", body={"rows": [ROW]}, status=401)
        api.ask("/v2", status=401)
