from __future__ import annotations

import asyncio
import operator
from dataclasses import dataclass
from typing import Any, Iterable

from .arguments import parameters_to_json, text, unsigned
from .calls import ResponseIterator, call
from .channel import Message
from .errors import TritonModelException
from .payload import Buffer, Payload
from .response import InferenceResponse
from .sender import InferenceResponseSender
from .tensor import Tensor, list_tensors, pack_tensor, unpack_tensor

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2
TRITONSERVER_MEMORY_CPU = 0
TRITONSERVER_MEMORY_GPU = 1


@dataclass
class PreferredMemory:
    """Accepted for compatibility with Triton. Outputs always arrive in host memory."""

    preferred_memory_type: int
    preferred_device_id: int = 0


class InferenceTrace:
    def get_context(self) -> str | None:
        return None


class InferenceRequest:
    """A request that the model was given, or one that it makes to another model."""

    _is_rescheduled = False

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("an InferenceRequest needs inputs, requested_output_names and model_name")
        if isinstance(requested_output_names, str):
            raise TypeError("requested_output_names must be a list of names, and not one name")
        self._id = text(request_id)
        is_text = isinstance(correlation_id, (str, bytes))
        self._correlation_id = text(correlation_id) if is_text else unsigned(correlation_id, "correlation_id")
        self._inputs = list_tensors(inputs, "inputs")
        self._output_names = [text(name) for name in requested_output_names]
        self._model_name = text(model_name)
        self._model_version = operator.index(model_version)
        self._flags = unsigned(flags, "flags")
        self._timeout = unsigned(timeout, "timeout")
        self._parameters = parameters_to_json(parameters)
        self._sender: InferenceResponseSender | None = None

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = unsigned(flags, "flags")

    def timeout(self) -> int:
        """The request's timeout, in microseconds."""
        return self._timeout

    def parameters(self) -> str:
        """The request's parameters, as JSON text."""
        return self._parameters

    def requested_output_names(self) -> set[str]:
        return set(self._output_names)

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def is_cancelled(self) -> bool:
        return self.get_response_sender().is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            raise TritonModelException("only a request that the model was given has a caller, and it made this one")
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        self._is_rescheduled = flags == TRITONSERVER_REQUEST_RELEASE_RESCHEDULE

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        return ResponseIterator(*self._pack()) if decoupled else call(*self._pack()).result()

    def async_exec(self, decoupled: bool = False) -> asyncio.Future[Any]:
        """Like `exec`, but awaitable. The call starts at once, and not when it is awaited."""
        loop = asyncio.get_running_loop()
        if decoupled:
            return loop.create_task(ResponseIterator(*self._pack())._once_started())
        return asyncio.wrap_future(call(*self._pack()), loop=loop)

    def _pack(self) -> tuple[Message, Payload]:
        payload = Payload()
        request = {
            "id": self._id,
            "sequence": self._correlation_id,
            "starts_sequence": bool(self._flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START),
            "ends_sequence": bool(self._flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_END),
            "timeout": self._timeout,
            "parameters": self._parameters,
            "inputs": [pack_tensor(tensor, payload) for tensor in self._inputs],
            "outputs": sorted(set(self._output_names)),
        }
        version = str(self._model_version) if self._model_version >= 0 else None
        return {"model": self._model_name, "version": version, "request": request}, payload


def unpack_request(packed: Message, payload: Buffer, model: str, sender: InferenceResponseSender) -> InferenceRequest:
    """Makes a request that the server sent, which needs none of the constructor's checks."""
    request = InferenceRequest.__new__(InferenceRequest)
    request._id = packed["id"]
    request._correlation_id = packed["sequence"]
    request._inputs = [unpack_tensor(tensor, payload) for tensor in packed["inputs"]]
    request._output_names = packed["outputs"]
    request._model_name = model
    request._model_version = -1
    request._flags = (
        packed["starts_sequence"] * TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        + packed["ends_sequence"] * TRITONSERVER_REQUEST_FLAG_SEQUENCE_END
    )
    request._timeout = packed["timeout"]
    request._parameters = packed["parameters"]
    request._sender = sender
    return request
