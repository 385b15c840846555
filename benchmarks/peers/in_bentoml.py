"""The Pipeline as a BentoML service."""

import os

import bentoml
import joblib
import pandas as pd

from peers.served import FOLDER

BATCH = int(os.environ["PEER_BATCH"])


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Service:
    def __init__(self):
        self._pipeline = joblib.load(FOLDER / "pipeline.joblib")

    @bentoml.api(**({"batchable": True, "max_batch_size": BATCH} if BATCH else {}))
    async def predict(self, rows: list[dict]) -> list[float]:
        return self._pipeline.predict_proba(pd.DataFrame(rows))[:, 1].tolist()
