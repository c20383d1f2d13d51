"""Lets a process that the model forked, such as one of a `multiprocessing.Pool`, call other models.

It cannot write to the worker's sockets, where its frames would mix with its parent's. So it opens a socket of its own
to the worker, which relays its calls.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from queue import SimpleQueue

from .channel import DESCRIPTOR, Channel, Message
from .errors import TritonError, TritonModelException, pack_error
from .instance import instance
from .link import ServerConnection, link
from .logger import Logger
from .payload import Buffer, Payload

NOT_SERVING = "BLS is only supported during the 'execute' function."


class ForkRelay:
    def __init__(self) -> None:
        # The socket that every fork inherits, over which it passes its own.
        self._entrance: socket.socket | None = None
        self._connections: dict[int, ServerConnection] = {}

    def listen(self) -> None:
        """Accepts the worker's forks from now on."""
        near, self._entrance = socket.socketpair()
        threading.Thread(target=accept, args=[Channel(near.detach())], name="nereid-forks", daemon=True).start()

    def connection(self) -> ServerConnection:
        """The connection on which this process calls other models."""
        if link.is_connected():
            if not instance.is_serving:
                raise TritonModelException(NOT_SERVING)
            return link
        return self._connections.get(os.getpid()) or self._connections.setdefault(os.getpid(), self._connect())

    def _connect(self) -> ServerConnection:
        if not self._entrance:
            raise TritonModelException("a process that was spawned cannot call models; use the start method `fork`")
        near, far = socket.socketpair()
        with far:
            self._entrance.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, DESCRIPTOR.pack(far.fileno()))])
        channel, connection = Channel(near.detach()), ServerConnection()
        connection.connect(channel)
        threading.Thread(target=deliver_replies, args=[channel, connection], daemon=True).start()
        return connection


def deliver_replies(channel: Channel, connection: ServerConnection) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.deliver(*channel.receive())
    # The worker has gone, so the fork's callers would wait for ever.
    os._exit(1)


def accept(entrance: Channel) -> None:
    while True:
        try:
            threading.Thread(target=RelayedFork(entrance.receive_channel()).run, daemon=True).start()
        except EOFError:
            return
        except (OSError, RuntimeError) as error:
            # The fork finds its socket closed, and exits.
            Logger.log_error(f"a process that the model forked cannot call other models: {error}")


class RelayedFork:
    """The worker's end of one fork's socket."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        # The worker's id for each of the fork's unfinished calls.
        self._calls: dict[int, int] = {}
        # Replies have their own thread, since the one that receives them must not wait for a fork to read.
        self._replies: SimpleQueue[tuple[Message, Buffer] | None] = SimpleQueue()
        self._starting = threading.Lock()

    def run(self) -> None:
        threading.Thread(target=self._send_replies, daemon=True).start()
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._relay(*self._channel.receive())
        self._replies.put(None)
        for call in list(self._calls.values()):
            link.post({"type": "cancel", "id": call})

    def _relay(self, message: Message, data: Buffer) -> None:
        own_id = message["id"]

        def on_reply(reply: Message, payload: Buffer) -> None:
            self._replies.put(({**reply, "id": own_id}, payload))

        with self._starting:
            if message["type"] == "cancel":
                if own_id in self._calls:
                    link.post({"type": "cancel", "id": self._calls[own_id]})
            elif instance.is_serving:
                self._calls[own_id] = link.begin(message, on_reply, as_payload(data))
            else:
                on_reply({"error": pack_error(TritonError(NOT_SERVING)), "is_last": True}, bytearray())

    def _send_replies(self) -> None:
        with contextlib.suppress(OSError):
            for reply, data in iter(self._replies.get, None):
                if reply["is_last"]:
                    with self._starting:
                        self._calls.pop(reply["id"], None)
                self._channel.send(reply, as_payload(data))


def as_payload(data: Buffer) -> Payload:
    payload = Payload()
    payload.add(memoryview(data))
    return payload


forks = ForkRelay()
