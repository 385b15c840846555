"""The Pipeline as an MLServer runtime. Rows come as one tensor of JSON: a tensor for each column is slower."""

import joblib
import orjson
import pandas as pd
from mlserver import MLModel
from mlserver.types import InferenceResponse, Parameters, ResponseOutput

from peers.served import FOLDER


class Runtime(MLModel):
    async def load(self):
        self._pipeline = joblib.load(FOLDER / "pipeline.joblib")
        return True

    async def predict(self, payload):
        frame = pd.DataFrame(list(map(orjson.loads, payload.inputs[0].data.root)))
        data = self._pipeline.predict_proba(frame)[:, 1].tolist()
        # Adaptive batching fails on an output that has no parameters.
        output = ResponseOutput(name="p", shape=[len(data), 1], datatype="FP64", data=data, parameters=Parameters())
        return InferenceResponse(model_name=self.name, outputs=[output])
