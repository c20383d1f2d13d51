"""Usage: with_pytriton.py HTTP_PORT GRPC_PORT INSTANCES MAX_BATCH_SIZE"""

import sys
from collections.abc import Callable

import numpy as np
from mnist import IMAGE_SHAPE, INPUT, NAME, OUTPUT, Classifier, Floats
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def instance() -> Callable[..., dict[str, Floats]]:
    classify = Classifier()

    def infer(**inputs: Floats) -> dict[str, Floats]:
        return {OUTPUT: classify(inputs[INPUT])}

    return infer


if __name__ == "__main__":
    http_port, grpc_port, instances, max_batch_size = map(int, sys.argv[1:])
    config = TritonConfig(
        http_address="127.0.0.1",
        http_port=http_port,
        grpc_address="127.0.0.1",
        grpc_port=grpc_port,
        allow_metrics=False,
    )
    with Triton(config=config, workspace="workspace") as triton:
        triton.bind(
            model_name=NAME,
            infer_func=[batch(instance()) for _ in range(instances)],
            inputs=[Tensor(name=INPUT, dtype=np.float32, shape=IMAGE_SHAPE)],
            outputs=[Tensor(name=OUTPUT, dtype=np.float32, shape=(10,))],
            # Its dynamic batcher is on by default.
            config=ModelConfig(max_batch_size=max_batch_size),
        )
        triton.serve()
