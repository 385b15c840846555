"""An MLServer runtime. Rows come as one tensor of JSON: a tensor for each column is slower."""

import orjson
from mlserver import MLModel
from mlserver.types import InferenceResponse, Parameters, ResponseOutput

from peers.scorers import load_scorer


class Runtime(MLModel):
    async def load(self):
        self._score = load_scorer()
        return True

    async def predict(self, payload):
        data = self._score(list(map(orjson.loads, payload.inputs[0].data.root)))
        # Adaptive batching fails on an output that has no parameters.
        output = ResponseOutput(name="p", shape=[len(data), 1], datatype="FP64", data=data, parameters=Parameters())
        return InferenceResponse(model_name=self.name, outputs=[output])
