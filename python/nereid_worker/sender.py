"""Sends a request's responses to its caller."""

from __future__ import annotations

import threading
import weakref
from collections import Counter

from .channel import Message
from .errors import TritonError, TritonModelException
from .failures import crashes
from .link import link
from .logger import Logger
from .payload import Payload
from .response import InferenceResponse, pack_response

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1

# Backpressure: the server acknowledges a stream in steps of this many bytes, and `send` blocks if too many are unread.
ACK_STEP_BYTES = 1 << 20
MAX_UNREAD_STEPS = 32
RESPONSE_OVERHEAD_BYTES = 512

warned_of: set[str] = set()

# The senders that exist, by the id of their request.
senders: dict[int, weakref.ref[InferenceResponseSender]] = {}


def warn_of_misnamed(response: InferenceResponse, wanted: list[str]) -> None:
    """Warns if a response has none of the requested outputs, since, as in Triton, the caller gets no error."""
    given = [tensor.name() for tensor in response.output_tensors()]
    if given and not warned_of.issuperset(wanted) and not set(given).intersection(wanted):
        warned_of.update(wanted)
        Logger.log_warn(f"a response has the outputs {given}, but none of {wanted}, so its caller gets no tensor")


def reject_duplicate_outputs(response: InferenceResponse) -> InferenceResponse:
    """Returns an error in place of a response that names an output twice, since its caller could get only one."""
    for name, count in Counter(tensor.name() for tensor in response.output_tensors()).items():
        if count > 1 and not response.has_error():
            fix = "give each its own name, join them, or send several responses from a decoupled model"
            return InferenceResponse(error=TritonError(f"the response has {count} tensors named '{name}'; {fix}"))
    return response


class InferenceResponseSender:
    """Sends the responses to one request, from any thread. The methods with an underscore are for the worker."""

    # These start as class attributes, since most senders never change most of them.
    _has_responded = False
    _last_thread: threading.Thread | None = None
    _is_cancelled = False
    # Whether the model has sent its final flag.
    _is_closed = False
    # Whether the server has been sent the last response, which an error or a cancellation can cause early.
    _has_ended = False
    _bytes_in_step = 0
    _unread_steps = 0
    # Made when a `send` first has to wait.
    _changed: threading.Condition | None = None

    def __init__(self, request: int, wanted: list[str], is_decoupled: bool) -> None:
        self._request = request
        self._wanted = wanted
        self._is_decoupled = is_decoupled
        self._lock = threading.RLock()
        senders[request] = weakref.ref(self)

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            raise TritonModelException("Unable to send response. Unsupported flag provided.")
        if response is None and not flags:
            raise TritonModelException("Unable to send response. It needs a response, the final flag, or both.")
        if response is not None and not isinstance(response, InferenceResponse):
            raise TypeError(f"expected an InferenceResponse, got {type(response).__name__}")
        with self._lock:
            while response and not self._has_ended and self._unread_steps >= MAX_UNREAD_STEPS:
                self._changed = self._changed or threading.Condition(self._lock)
                self._changed.wait()
            self._check_may_send(response)
            if not self._has_ended:
                self._transmit(response or InferenceResponse(), bool(flags))
            self._has_responded = True
            self._last_thread = threading.current_thread()
            self._is_closed = bool(flags)

    def is_cancelled(self) -> bool:
        return self._is_cancelled

    def _pack_returned(self, response: InferenceResponse, payload: Payload) -> Message | None:
        """Ends the request with a response that `execute` returned. Returns it packed, unless the request had ended."""
        with self._lock:
            self._check_may_send(response)
            packed = None if self._has_ended else self._pack(response, payload)
            self._has_responded = self._is_closed = self._has_ended = True
            return packed

    def _pack(self, response: InferenceResponse, payload: Payload) -> Message:
        if len(response._tensors) > 1:
            response = reject_duplicate_outputs(response)
        packed = pack_response(self._request, response, self._wanted, payload)
        if not packed["outputs"]:
            warn_of_misnamed(response, self._wanted)
        return packed

    def _check_may_send(self, response: InferenceResponse | None) -> None:
        if not self._is_decoupled and response and self._has_responded:
            problem = "Non-decoupled model cannot send more than one response."
        elif not self._is_decoupled and not response and not self._has_responded:
            problem = "Non-decoupled model cannot send complete final before sending a response."
        elif self._is_closed:
            problem = "Response sender has been closed."
        else:
            return
        raise TritonModelException(f"Unable to send response. {problem}")

    def _transmit(self, response: InferenceResponse, is_final: bool, is_shared: bool = False) -> None:
        payload = Payload()
        packed = self._pack(response, payload)
        is_last = is_final or packed["error"] is not None or not self._is_decoupled
        pending_bytes = self._bytes_in_step + payload.size + RESPONSE_OVERHEAD_BYTES
        steps, self._bytes_in_step = divmod(pending_bytes, ACK_STEP_BYTES)
        link.send({**packed, "type": "response", "is_last": is_last, "is_shared": is_shared, "steps": steps}, payload)
        self._unread_steps += steps
        self._has_ended = is_last

    def _acknowledge(self, steps: int) -> None:
        with self._lock:
            self._unread_steps -= steps
            self._wake_senders()

    def _cancel(self) -> None:
        self._is_cancelled = True
        # A model that never answers must not keep itself from being unloaded.
        with self._lock:
            self._end(TritonError("the request was cancelled", TritonError.CANCELLED))
            self._wake_senders()

    def _fail(self, error: TritonError) -> None:
        """Fails the request with an error of its whole batch. The server may run it again, alone."""
        with self._lock:
            if not self._has_ended:
                self._transmit(InferenceResponse(error=error), True, is_shared=True)
            self._is_closed = True
            self._wake_senders()

    def _reschedule(self) -> bool:
        """Gives the request back to the server, and it comes again with another sender. False if it has ended."""
        with self._lock:
            if self._has_ended:
                return False
            link.send({"type": "reschedule", "id": self._request})
            self._is_closed = self._has_ended = True
            return True

    def _wake_senders(self) -> None:
        if self._changed:
            self._changed.notify_all()

    def _end(self, error: TritonError | None) -> None:
        if not self._has_ended:
            self._has_ended = True
            packed = pack_response(self._request, InferenceResponse(error=error), (), Payload())
            link.post({**packed, "type": "response"})

    def __del__(self) -> None:
        """Ends a request that the model dropped unfinished, or its caller would wait for ever."""
        senders.pop(self._request, None)
        if self._has_ended:
            return
        # The last reference may be dropped by a thread other than the one that crashed, such as that of `execute`.
        crash = (self._last_thread and crashes.get(self._last_thread)) or crashes.get(threading.current_thread())
        if crash:
            self._end(TritonError(f"the thread that had the request failed: {crash}"))
        else:
            unanswered = TritonError("the model let go of the request without returning or sending a response")
            self._end(None if self._has_responded else unanswered)


def find_sender(request: int) -> InferenceResponseSender | None:
    reference = senders.get(request)
    return reference() if reference else None
