"""Calls to other models, which Triton names business logic scripting."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future

from .channel import Message
from .forks import forks
from .payload import Buffer, Payload
from .response import InferenceResponse, unpack_response


def call(request: Message, payload: Payload) -> Future[InferenceResponse]:
    """Starts a call that has one response. Cancelling the future cancels the call."""
    future: Future[InferenceResponse] = Future()
    link = forks.connection()

    def on_reply(reply: Message, data: Buffer) -> None:
        if future.set_running_or_notify_cancel():
            future.set_result(unpack_response(reply, data))

    def pass_on_cancellation(_: object) -> None:
        if future.cancelled():
            link.post({"type": "cancel", "id": call_id})

    call_id = link.begin({**request, "type": "infer", "is_stream": False}, on_reply, payload)
    future.add_done_callback(pass_on_cancellation)
    return future


class ResponseIterator:
    """A decoupled model's responses, of which the last may be empty. Once exhausted, it can be iterated again."""

    def __init__(self, request: Message, payload: Payload) -> None:
        self._responses: list[InferenceResponse] = []
        self._position = 0
        self._is_complete = False
        self._changed = threading.Condition()
        self._first_arrival: Future[None] = Future()
        self._first_arrival.set_running_or_notify_cancel()
        self._link = forks.connection()
        self._call = self._link.begin({**request, "type": "infer", "is_stream": True}, self._add, payload)

    def __iter__(self) -> ResponseIterator:
        with self._changed:
            if self._is_complete and self._position == len(self._responses):
                self._position = 0
        return self

    def __next__(self) -> InferenceResponse:
        with self._changed:
            self._changed.wait_for(lambda: self._is_complete or self._position < len(self._responses))
            if self._position == len(self._responses):
                raise StopIteration
            self._position += 1
            return self._responses[self._position - 1]

    def cancel(self) -> None:
        self._link.send({"type": "cancel", "id": self._call})

    def _add(self, reply: Message, payload: Buffer) -> None:
        with self._changed:
            self._responses.append(unpack_response(reply, payload))
            self._is_complete = reply["is_last"]
            self._changed.notify_all()
        if not self._first_arrival.done():
            self._first_arrival.set_result(None)

    async def _once_started(self) -> ResponseIterator:
        try:
            await asyncio.wrap_future(self._first_arrival)
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self
