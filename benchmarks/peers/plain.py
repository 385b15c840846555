"""The usual service: FastAPI, pydantic models, pandas and the Pipeline."""

import joblib
import pandas as pd
from fastapi import FastAPI
from pydantic import BaseModel, create_model

from peers.served import FOLDER, TYPES, predictions

Row = create_model("Row", **TYPES)


class Body(BaseModel):
    rows: list[Row]


class Prediction(BaseModel):
    probability: float
    threshold: float
    label: int
    expected_cost: float


class Reply(BaseModel):
    predictions: list[Prediction]


pipeline = joblib.load(FOLDER / "pipeline.joblib")
app = FastAPI()


# Async, because on one core a thread for each request would only slow it.
@app.post("/predict")
async def predict(body: Body) -> Reply:
    frame = pd.DataFrame([row.model_dump() for row in body.rows])
    return Reply(predictions=predictions(pipeline.predict_proba(frame)[:, 1]))
