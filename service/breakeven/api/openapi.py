"""Build the OpenAPI document from the types that the handlers return and from each live model's own fields."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts
from msgspec import Meta

from breakeven.api.codecs.kserve import InferenceReply, InferenceRequest, example_request
from breakeven.api.responses import InferenceError, Json, JsonRoute
from breakeven.api.routes.kserve import infer
from breakeven.api.routes.lists import ListChanges, change
from breakeven.api.routes.models import curve
from breakeven.api.routes.monitoring import Outcomes, outcomes
from breakeven.api.routes.queries import queued, worker_of
from breakeven.api.server.auth import accepts_predict_key, needs_no_key
from breakeven.api.serving.idempotency import HEADER, LONGEST_KEY
from breakeven.api.serving.models import LoadedModels, Served
from breakeven.errors import Error
from breakeven.features.labels import Label
from breakeven.model.model import Model
from breakeven.model.predictions import OneOf, Reply
from breakeven.model.refusals import needs_no_model

LEVELS_SHOWN = 30

_VALUES: dict[str, Any] = {"number": float, "date": str, "category": str | float | bool}
_OPTIONAL: dict[str, object] = {
    "id": str | int | None,
    "time": Annotated[str | float | None, Meta(description="For the log: when the case arose, in place of the clock")],
    "group": Annotated[str | int | None, Meta(description="For the log: whose case it is")],
    "audit": Annotated[str | float | bool | None, Meta(description="For the log: the live audit reports by it")],
    "field": Annotated[str | float | bool | None, Meta(description="For the log: an extra field")],
}
_IDEMPOTENCY_KEY = {
    "name": HEADER,
    "in": "header",
    "description": "The same request with the same key gets the first answer, and is decided once",
    "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST_KEY},
}

router = APIRouter()


@router.get("/openapi.json", include_in_schema=False)
@queued("figures")
def openapi(request: Request) -> Response:
    return Json(describe_service(request.app, worker_of(request).models))


class Schemas:
    """Converts Python types to JSON Schema. `named` gathers the component schemas that the others refer to."""

    def __init__(self) -> None:
        self.named: dict[str, dict[str, Any]] = {}

    def of(self, kind: Any) -> dict[str, Any]:
        """Return a type's JSON Schema, and add the component schemas that it refers to to `named`."""
        (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        self.named |= _with_enum_types(named)
        return dict(_with_enum_types(schema))

    def request_body(self, *kinds: Any, example: object) -> dict[str, Any]:
        schema = {"oneOf": list(map(self.of, kinds))} if len(kinds) > 1 else self.of(*kinds)
        return {"required": True, "content": {"application/json": {"schema": schema, "example": example}}}

    def response(self, kind: Any, description: str = "Answered") -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": self.of(kind)}}}


def _with_enum_types(schema: Any) -> Any:
    """Add the type of each enumeration's values, without which client generators take them for any object."""
    if isinstance(schema, list):
        return list(map(_with_enum_types, schema))
    if not isinstance(schema, dict):
        return schema
    kinds = {type(value) for value in schema["enum"]} if isinstance(schema.get("enum"), list) else None
    kind = {"type": "string"} if kinds == {str} else {"type": "integer"} if kinds == {int} else {}
    return kind | {key: _with_enum_types(value) for key, value in schema.items()}


def describe_service(app: FastAPI, loaded: LoadedModels) -> dict[str, Any]:
    """Build the OpenAPI document of the routes that can be answered now. A promotion can change a model's fields."""
    schemas, logged, keyed = Schemas(), loaded.settings.log is not None, loaded.settings.requires_key
    live = dict(sorted(loaded.live.items(), key=lambda item: item[0] != loaded.default))
    routes = {(r.path, method): r.original_route for r in iter_route_contexts(app.routes) for method in r.methods or ()}
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    predicting = {"/predict": next(iter(live.values()))} if live else {}
    predicting |= {f"/models/{name}/predict": live[name] for name in live}
    described = {
        path: {"post": _describe_predict(schemas, path, served, logged)} for path, served in predicting.items()
    }
    if len(live) > 1:
        described |= {
            f"/v2/models/{name}/infer": {"post": _describe_infer(schemas, served)} for name, served in live.items()
        }

    paths: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for path, operations in (described | document["paths"]).items():
        for method, operation in operations.items():
            route = routes.get((path, method.upper()))
            # Only a choice between two labels has a curve of cutoffs.
            is_curve = getattr(route, "endpoint", None) is curve
            names = [name for name, served in live.items() if served.model.policy.costs.two_way or not is_curve]
            if (f"/models/{{name}}{path}", method.upper()) in routes:
                names = [name for name in names if name == loaded.default]
            if not names or (not logged and {"monitoring", "lists"} & set(operation.get("tags", ()))):
                continue
            if isinstance(route, JsonRoute):
                _add_types(schemas, operation, route, live[names[0]])
            if "{name}" in path:
                _add_name_parameter(operation, path, names, live[names[0]].model)
            refused = schemas.response(InferenceError if path.startswith("/v2") else Error, "Refused")
            operation["responses"] = {"200": operation["responses"]["200"], "4XX": refused, "5XX": refused}
            if keyed:
                _add_security(operation, method.upper(), path)
            paths[path][method] = operation
    if logged and live:
        models = (version.model for served in live.values() for version in served.versions)
        schemas.named["Decision"]["properties"] |= _logged_fields(schemas, models)

    keys = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}} if keyed else {}
    # The server is relative to this document, so that it holds behind a proxy that adds a prefix.
    return document | {"servers": [{"url": "."}], "paths": paths, "components": {"schemas": schemas.named, **keys}}


def _add_types(schemas: Schemas, operation: dict[str, Any], route: JsonRoute, shown: Served) -> None:
    """Add a route's body and reply schemas. The example of an outcome needs only a real decision's id."""
    if route.endpoint is infer:
        described = _describe_infer(schemas, shown)
        operation |= {"requestBody": described["requestBody"], "responses": described["responses"]}
        return
    operation["responses"]["200"] = schemas.response(route.reply_type)
    if route.endpoint is change:
        operation["requestBody"] = schemas.request_body(ListChanges, example={"add": ["4111"], "expires": "7d"})
    if route.endpoint is outcomes:
        outcome = {"decision_id": "00000000-0000-7000-8000-000000000000", "label": shown.model.classes[-1]}
        operation["requestBody"] = schemas.request_body(Outcomes, example={"outcomes": [outcome]})


def _add_name_parameter(operation: dict[str, Any], path: str, names: list[str], shown: Model) -> None:
    """Describe the path parameter `name`, which FastAPI misses when it comes only from a router's prefix."""
    others = [parameter for parameter in operation.get("parameters", ()) if parameter["name"] != "name"]
    for parameter in others:
        if parameter["in"] == "path" and parameter["name"] == "version":
            parameter["example"] = shown.version
    # An example's body or version is that of one model, so the others are not offered beside it.
    offered = {} if "requestBody" in operation or "{version}" in path else {"enum": names}
    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string", **offered}}
    operation["parameters"] = [name | {"example": shown.name}, *others]


def _add_security(operation: dict[str, Any], method: str, path: str) -> None:
    operation["security"] = [] if needs_no_key(method, path) else [{"key": []}]
    if operation["security"]:
        responses = operation["responses"]
        responses["401"] = responses["4XX"] | {"description": "No valid API key was sent; give one under Authorize"}
        if not accepts_predict_key(path):
            responses["403"] = responses["4XX"] | {"description": "The key may only predict; this needs a full one"}


def _describe_infer(schemas: Schemas, served: Served) -> dict[str, Any]:
    examples = [example_request(version.model) for version in served.versions[::-1]]
    inputs = {tensor["name"]: tensor for example in examples for tensor in example["inputs"]}
    return {
        "tags": ["Open Inference Protocol"],
        "summary": f"Infer with {served.model.name}",
        "operationId": f"v2_models_{served.model.name}_infer",
        "requestBody": schemas.request_body(InferenceRequest, example={"inputs": list(inputs.values())}),
        "responses": {"200": schemas.response(InferenceReply)},
    }


def _describe_predict(schemas: Schemas, path: str, served: Served, logged: bool) -> dict[str, Any]:
    """The OpenAPI operation for a model's `/predict`, which FastAPI does not know. The example suits a canary too."""
    model = served.model
    example = {field: value for live in served.versions[::-1] for field, value in live.model.example().items()}
    if model.context.time in example and model.context.dates is not None:
        # The log goes by a case's own time, and would file a trial among the months of training.
        example[model.context.time] = datetime.now(UTC).isoformat(timespec="seconds")
    name, fields = model.name, _input_field_types(model)
    optional = {field: _OPTIONAL[model.context.roles.get(field, "id")] for field in model.request.carried}
    for field, kind in model.request.omissible.items():
        optional[field] = Annotated[_VALUES[kind] | None, Meta(description="Formulas read it as missing if left out")]
    row = _typed_dict(f"{name}.Row", fields, optional)
    as_lists = ({field: _list_type(kind) for field, kind in kinds.items()} for kinds in (fields, optional))
    columns = _typed_dict(f"{name}.Columns", *as_lists)
    bodies = (
        _typed_dict(f"{name}.ByRows", {"rows": _list_type(row)}),
        _typed_dict(f"{name}.ByColumns", {"columns": columns}),
    )
    outputs = model.fields[True, logged]
    always = {f.name: Annotated[f.type, Meta(description=f.about)] for f in outputs if not f.on_request}
    on_request = {f.name: Annotated[f.type, Meta(description=f.about)] for f in outputs if f.on_request}
    predictions = _list_type(_typed_dict(f"{name}.Prediction", always, on_request))
    reply = msgspec.defstruct(f"{name}.Reply", [("version", int), ("predictions", predictions)], bases=(Reply,))
    return {
        "tags": ["decisions"],
        "summary": f"Decide with {name}",
        "operationId": path.strip("/").replace("/", "_"),
        "parameters": [
            {"name": "version", "in": "query", "schema": {"type": "integer", "minimum": 1}},
            {"name": "reasons", "in": "query", "schema": {"type": "integer", "minimum": 0}},
            {"name": "adverse_only", "in": "query", "schema": {"type": "boolean"}},
            *[_IDEMPOTENCY_KEY] * logged,
        ],
        "requestBody": schemas.request_body(*bodies, example={"rows": [example]}),
        "responses": {"200": schemas.response(reply, "A prediction for each row")},
    }


def _input_field_types(model: Model) -> dict[str, object]:
    """Return each request field's annotated type for OpenAPI, with its range or levels in training."""
    features, fields = {feature.name: feature for feature in model.schema.features}, dict[str, object]()
    # A rule may decide a row that has a null, and then the schema cannot rule one out.
    ruled = any(map(needs_no_model, model.policy.rules))
    for name, kind in model.request.kinds.items():
        feature, required = features.get(name), name in model.request.non_null
        examples = None
        if name in model.policy.costs.columns and kind == "number":
            fields[name] = Annotated[float, Meta(description="Sets this row's costs")]
            continue
        if kind == "number":
            about = f"From {feature.low:g} to {feature.high:g} in training" if feature else "Read by a formula"
        elif kind == "date":
            about = "A date or a time, such as 2026-01-31T09:30:00Z"
        else:
            about, examples = "A category", list(((feature and feature.listed_levels) or ())[:LEVELS_SHOWN])
        if required and ruled:
            about += ". A null is refused, unless a rule that reads no probability decides the row"
        value = _VALUES[kind] if required and not ruled else _VALUES[kind] | None
        fields[name] = Annotated[value, Meta(description=about, examples=examples)]
    return fields


def _logged_fields(schemas: Schemas, models: Iterable[Model]) -> dict[str, object]:
    """The schemas of the models' prediction fields. Labels are left open, since the log holds older versions too."""
    kinds: dict[str, list[object]] = defaultdict(list)
    for model in models:
        for field in model.fields[True, False]:
            schema = schemas.of(Label if isinstance(field, OneOf) else field.type)
            kinds[field.name] += [option for option in schema.get("anyOf", [schema]) if option not in kinds[field.name]]
    return {name: {"anyOf": options} if len(options) > 1 else options[0] for name, options in kinds.items()}


def _typed_dict(name: str, required: Mapping[str, object], optional: Mapping[str, object] = {}) -> Any:
    fields = {**required, **{key: NotRequired[kind] for key, kind in optional.items()}}
    return TypedDict(name, fields)  # type: ignore[operator]


def _list_type(kind: object) -> object:
    return list.__class_getitem__(kind)
