"""OpenAPI for the bare `/predict` endpoints, with each live model's own fields."""

from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi

from breakeven.api.responses import Json
from breakeven.api.routes.queries import queued, worker_of
from breakeven.api.server.auth import is_open
from breakeven.api.serving.models import LoadedModels
from breakeven.model.model import Model

LEVELS_SHOWN = 30

_NUMBER = {"type": "number"}
_REASON = {"type": "object", "properties": {"feature": {"type": "string"}, "value": {}, "contribution": _NUMBER}}
_ON_REQUEST = {"base": _NUMBER, "reasons": {"type": "array", "items": _REASON}}


router = APIRouter()


@router.get("/openapi.json", include_in_schema=False)
@queued("figures")
def openapi(request: Request) -> Response:
    return Json(describe_service(request.app, worker_of(request).models))


def describe_service(app: FastAPI, loaded: LoadedModels) -> dict[str, Any]:
    """Built on each request, since a promotion can change a model's fields."""
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    # Relative to this document, so that it holds behind a proxy that adds a prefix.
    document["servers"] = [{"url": "."}]
    document["paths"]["/outcomes"]["post"]["requestBody"]["content"]["application/json"]["example"] = _outcomes(loaded)
    models = {name: served.model for name, served in loaded.live.items()}
    logged = loaded.settings.log is not None
    paths = {"/predict": models[loaded.default]} if loaded.default in models else {}
    paths |= {f"/models/{name}/predict": model for name, model in models.items()}
    for path, operations in document["paths"].items():
        for operation in operations.values() if "{name}" in path else ():
            others = [parameter for parameter in operation.get("parameters", []) if parameter["name"] != "name"]
            schema = {"type": "string", "enum": list(models)}
            operation["parameters"] = [{"name": "name", "in": "path", "required": True, "schema": schema}, *others]
    document["paths"] = {path: {"post": _operation(path, model, logged)} for path, model in paths.items()} | document[
        "paths"
    ]
    if loaded.settings.keyed:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                operation["security"] = [] if is_open(method.upper(), path) else [{"key": []}]
    return document


def _outcomes(loaded: LoadedModels) -> dict[str, Any]:
    """An example that is accepted as it stands, and labels no real decision."""
    model = loaded.find(loaded.default or next(iter(loaded.live))).model
    outcome = {"decision_id": "00000000-0000-7000-8000-000000000000", "label": model.classes[-1]}
    return {"outcomes": [outcome], "model": model.name, "skip_unknown": True}


def _operation(path: str, model: Model, logged: bool) -> dict[str, Any]:
    fields = _fields(model)
    row = _object(fields)
    columns = _object({name: _array(field) for name, field in fields.items()})
    request = {"oneOf": [_object({"rows": _array(row)}), _object({"columns": columns})]}
    error = {"description": "Refused", "content": _json({"$ref": "#/components/schemas/Error"})}
    return {
        "tags": ["decisions"],
        "summary": f"Decide with {model.name}",
        "operationId": path.strip("/").replace("/", "_"),
        "parameters": [
            {"name": "version", "in": "query", "schema": {"type": "integer", "minimum": 1}},
            {"name": "reasons", "in": "query", "schema": {"type": "integer", "minimum": 0}},
        ],
        "requestBody": {"required": True, "content": _json(request, example={"rows": [model.example()]})},
        "responses": {"200": {"description": "A prediction for each row", "content": _json(_reply(model, logged))}}
        | dict.fromkeys(("4XX", "503"), error),
    }


def _fields(model: Model) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for feature in model.schema.features:
        if feature.kind == "number":
            seen = f"From {feature.low:g} to {feature.high:g} in training"
            fields[feature.name] = {"type": ["number", "null"], "description": seen}
        else:
            examples = list(feature.levels[:LEVELS_SHOWN])
            fields[feature.name] = {"type": ["string", "number", "boolean", "null"], "examples": examples}
    return fields | {name: _NUMBER | {"description": "Sets this row's costs"} for name in model.policy.costs.columns}


def _reply(model: Model, logged: bool) -> dict[str, Any]:
    prediction: dict[str, Any] = {"probability": _NUMBER}
    if len(model.classes) > 2:
        prediction = {"probabilities": _object({str(label): _NUMBER for label in model.classes})}
    if model.policy.costs.two_way:
        prediction["threshold"] = _NUMBER
    prediction |= {
        "action" if model.policy.costs.actions else "label": {"enum": list(model.choices)},
        "expected_cost": _NUMBER,
    }
    text = {"type": "string"}
    if logged:
        prediction["decision_id"] = text
    warning = {
        "code": text,
        "row": {"type": ["integer", "null"]},
        "field": {"type": ["string", "null"]},
        "message": text,
    }
    return _object(
        {
            "model": text,
            "version": {"type": "integer"},
            "warnings": _array(_object(warning)),
            "predictions": _array(_object(prediction, **_ON_REQUEST)),
        }
    )


def _object(properties: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties | optional, "required": list(properties)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _json(schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema, **more}}
