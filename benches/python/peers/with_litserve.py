"""Usage: with_litserve.py PORT WORKERS MAX_BATCH_SIZE BATCH_TIMEOUT_SECONDS"""

import base64
import sys

import litserve
import numpy as np
from mnist import IMAGE_SHAPE, Classifier, Floats


class Api(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self._classify = Classifier()

    def decode_request(self, request: dict[str, str]) -> Floats:
        return np.frombuffer(base64.b64decode(request["input"]), np.float32).reshape(IMAGE_SHAPE)

    def predict(self, images: Floats) -> Floats:
        return self._classify(images)

    def encode_response(self, scores: Floats) -> dict[str, list[float]]:
        return {"output": scores.tolist()}


if __name__ == "__main__":
    port, workers, max_batch_size = map(int, sys.argv[1:4])
    api = Api(max_batch_size=max_batch_size, batch_timeout=float(sys.argv[4]))
    # It advises the fast queue from 100 requests a second.
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, fast_queue=True)
    server.run(host="127.0.0.1", port=port, log_level="warning", generate_client_file=False)
