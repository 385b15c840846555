"""What an expert would write: a bare route, pydantic's `validate_json`, ONNX Runtime and orjson."""

import gc

import orjson
from fastapi import FastAPI, Response

from peers.rows import matrix_of, validate
from peers.runtime import onnx_scorer
from peers.served import FOLDER, predictions

score = onnx_scorer(FOLDER / "pipeline.onnx")


async def predict(request):
    probabilities = score(matrix_of(validate(await request.body())["rows"]))
    return Response(orjson.dumps({"predictions": predictions(probabilities)}), media_type="application/json")


app = FastAPI(openapi_url=None)
app.add_route("/predict", predict, methods=["POST"])
gc.freeze()
