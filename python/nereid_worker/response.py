from __future__ import annotations

from typing import Any, Container, Iterable

from .arguments import parameters_to_json
from .channel import Message
from .errors import TritonError, pack_error, unpack_error
from .payload import Buffer, Payload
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


def pack_response(request: int, response: InferenceResponse, wanted: Container[str], payload: Payload) -> Message:
    """Packs a response as the last one to the request with that id, leaving out the outputs that are not wanted."""
    error = response._error
    return {
        "id": request,
        "outputs": [] if error else [pack_tensor(it, payload) for it in response._tensors if it._name in wanted],
        "parameters": response._parameters,
        "error": error and pack_error(error),
        "is_last": True,
        "steps": 0,
    }


def unpack_response(reply: Message, payload: Buffer) -> InferenceResponse:
    if reply["error"]:
        return InferenceResponse(error=unpack_error(reply["error"]))
    response = InferenceResponse(unpack_tensor(packed, payload) for packed in reply["value"]["outputs"])
    response._parameters = reply["value"]["parameters"]
    return response
