"""Frames on the socket to the server. crates/backend-worker/src/channel.rs has their layout."""

from __future__ import annotations

import json
import os
import socket
import struct
import threading
from typing import Any, Dict

from .payload import Payload, map_shared

Message = Dict[str, Any]

HEADER = struct.Struct("<QQ?")
DESCRIPTOR = struct.Struct("i")


class Channel:
    """The socket to the server. Any thread may send, but only one may receive."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        # Reentrant, since the garbage collector may run a `__del__` that logs.
        self._sending = threading.RLock()

    def send(self, message: Message, payload: Payload) -> None:
        # A lone surrogate is no valid JSON to the server.
        text = json.dumps(message, ensure_ascii=False, allow_nan=False).encode("utf-8", "replace")
        frame = HEADER.pack(len(text), payload.size, not payload.is_inline()) + text
        if payload.is_inline():
            frame += payload.join()
            with self._sending:
                self._socket.sendall(frame)
            return
        descriptor = payload.share()
        try:
            with self._sending:
                sent = self._socket.sendmsg(
                    [frame], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, DESCRIPTOR.pack(descriptor))]
                )
                if sent < len(frame):
                    self._socket.sendall(frame[sent:])
        finally:
            os.close(descriptor)

    def receive(self) -> tuple[Message, memoryview]:
        """Waits for the next message and its payload. Raises EOFError once the server has gone."""
        start, ancillary, _, _ = self._socket.recvmsg(HEADER.size, socket.CMSG_SPACE(DESCRIPTOR.size))
        text_size, payload_size, is_shared = HEADER.unpack(start + self._read(HEADER.size - len(start)))
        message = json.loads(self._read(text_size))
        if not is_shared:
            return message, memoryview(self._read(payload_size))
        if not ancillary:
            raise OSError("no file descriptor is left for a tensor's shared memory; raise `ulimit -n`")
        return message, map_shared(DESCRIPTOR.unpack(ancillary[0][2])[0], payload_size)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self._socket.recv_into(rest)
            if count == 0:
                raise EOFError
            rest = rest[count:]
        return data
