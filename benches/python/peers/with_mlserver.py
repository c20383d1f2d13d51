"""A custom runtime for `mlserver start`."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse
from mnist import NAME, OUTPUT, Classifier


class Runtime(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._classify = Classifier()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        scores = self._classify(NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=NAME, outputs=[NumpyCodec.encode_output(OUTPUT, scores)])
