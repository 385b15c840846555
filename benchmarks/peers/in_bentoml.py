"""A BentoML service."""

import os

import bentoml

from peers.scorers import load_scorer

BATCH = int(os.environ["PEER_BATCH"])


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Service:
    def __init__(self):
        self._score = load_scorer()

    @bentoml.api(**({"batchable": True, "max_batch_size": BATCH} if BATCH else {}))
    async def predict(self, rows: list[dict]) -> list[float]:
        return self._score(rows)
