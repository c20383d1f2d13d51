from __future__ import annotations

from typing import Any, Container, Iterable

from .arguments import parameters_to_json
from .channel import Message
from .errors import TritonError, pack_error, unpack_error
from .payload import Payload
from .tensor import Tensor, list_tensors, pack_tensor, unpack_tensor


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = list_tensors(output_tensors, "output_tensors")
        self._error = error if error is None or isinstance(error, TritonError) else TritonError(error)
        self._parameters = parameters_to_json(parameters)

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """The response's parameters, as JSON text."""
        return self._parameters


def pack_response(response: InferenceResponse, wanted: Container[str], payload: Payload) -> Message:
    error = response.error()
    tensors = [] if error else [tensor for tensor in response.output_tensors() if tensor.name() in wanted]
    return {
        "outputs": [pack_tensor(tensor, payload) for tensor in tensors],
        "parameters": response.parameters(),
        "error": error and pack_error(error),
    }


def unpack_response(reply: Message, payload: memoryview) -> InferenceResponse:
    if reply["error"]:
        return InferenceResponse(error=unpack_error(reply["error"]))
    response = InferenceResponse(unpack_tensor(packed, payload) for packed in reply["value"]["outputs"])
    response._parameters = reply["value"]["parameters"]
    return response
