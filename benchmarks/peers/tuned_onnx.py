"""What an expert would write: a bare route, pydantic's `validate_json`, ONNX Runtime and orjson."""

import gc
from operator import itemgetter

import numpy as np
import orjson
from fastapi import FastAPI, Response
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from peers.runtime import onnx_scorer
from peers.served import FIELDS, FOLDER, TYPES, predictions

# Typed dictionaries validate faster than models do.
Row = TypedDict("Row", TYPES)


class Body(TypedDict):
    rows: list[Row]


validate = TypeAdapter(Body).validate_json
score = onnx_scorer(FOLDER / "pipeline.onnx")
codes = [(name, {level: float(at) for at, level in enumerate(levels)}) for name, levels in FIELDS.items() if levels]
values = itemgetter(*FIELDS)


async def predict(request):
    rows = validate(await request.body())["rows"]
    for row in rows:
        for name, code in codes:
            row[name] = code.get(row[name])
    probabilities = score(np.array(list(map(values, rows)), dtype=np.float32))
    return Response(orjson.dumps({"predictions": predictions(probabilities)}), media_type="application/json")


app = FastAPI(openapi_url=None)
app.add_route("/predict", predict, methods=["POST"])
gc.freeze()
