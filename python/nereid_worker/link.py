"""The events that this process sends to the server, and the replies that it waits for."""

from __future__ import annotations

import itertools
import os
import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Callable

from .channel import Channel, Message
from .errors import TritonModelException, error_text
from .payload import Buffer, Payload

# Handles a reply. It runs on the receiving thread, so it must not block.
ReplyListener = Callable[[Message, Buffer], None]


class ServerConnection:
    def __init__(self) -> None:
        self._channel: Channel | None = None
        self._connected_pid = 0
        self._ids = itertools.count(1)
        self._listeners: dict[int, ReplyListener] = {}
        self._posted: SimpleQueue[Message] = SimpleQueue()

    def connect(self, channel: Channel) -> None:
        self._channel = channel
        self._connected_pid = os.getpid()
        threading.Thread(target=self._send_posted, name="nereid-post", daemon=True).start()

    def is_connected(self) -> bool:
        """Whether this process may send.
        False in one that the model started, whose frames would mix with its parent's.
        """
        return self._connected_pid == os.getpid()

    def next_id(self) -> int:
        return next(self._ids)

    def send(self, message: Message, payload: Payload | None = None) -> None:
        self._own_channel().send(message, payload or Payload())

    def events_sent(self) -> int:
        return self._own_channel().frames_sent

    def post(self, message: Message) -> None:
        """Queues a message for another thread to send. It takes no lock, so a finalizer may call it during a `send`."""
        self._posted.put(message)

    def begin(self, message: Message, listener: ReplyListener, payload: Payload | None = None) -> int:
        """Sends a message that the server replies to, and returns its id."""
        call = self.next_id()
        self._listeners[call] = listener
        try:
            self.send({**message, "id": call}, payload)
        except BaseException:
            del self._listeners[call]
            raise
        return call

    def ask(self, message: Message) -> Any:
        """Sends a message and waits for the reply. Returns the reply's value, or raises its error."""
        future: Future[Message] = Future()
        self.begin(message, lambda reply, _: future.set_result(reply))
        reply = future.result()
        if reply["error"]:
            raise TritonModelException(error_text(reply["error"]))
        return reply["value"]

    def deliver(self, reply: Message, payload: Buffer) -> None:
        listener = self._listeners.pop(reply["id"], None) if reply["is_last"] else self._listeners.get(reply["id"])
        if listener:
            listener(reply, payload)

    def _own_channel(self) -> Channel:
        if not self._channel or not self.is_connected():
            raise TritonModelException(
                "a process that the model started can only call models; do this in the model's own"
            )
        return self._channel

    def _send_posted(self) -> None:
        while True:
            self.send(self._posted.get())


link = ServerConnection()
