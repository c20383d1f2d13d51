"""Frames on the sockets to the server. crates/backend-worker/src/channel.rs has their layout."""

from __future__ import annotations

import json
import os
import socket
import struct
import threading
from collections import deque
from typing import Any, Dict

from .payload import MAX_INLINE_BYTES, Buffer, Payload, map_shared

Message = Dict[str, Any]

HEADER = struct.Struct("<QQ?")
DESCRIPTOR = struct.Struct("i")
ANCILLARY_BYTES = socket.CMSG_SPACE(DESCRIPTOR.size)
TRUNCATED_ANCILLARY = int(socket.MSG_CTRUNC)

# The size of the read that begins a frame. A small frame takes no other.
FIRST_READ_BYTES = 8 << 10

encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode
decode_json = json.JSONDecoder().raw_decode


class Channel:
    """A socket to the server. Any thread may send, but only one may receive."""

    def __init__(self, descriptor: int) -> None:
        self.frames_sent = 0
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        # Reentrant, since the garbage collector may run a `__del__` that logs.
        self._sending = threading.RLock()
        # What has been received for the frames that are yet to be parsed.
        self._unread = b""
        self._descriptors: deque[int] = deque()

    def send(self, message: Message, payload: Payload) -> None:
        # A lone surrogate is no valid JSON to the server.
        text = encode_json(message).encode("utf-8", "replace")
        if payload.size <= MAX_INLINE_BYTES:
            frame = b"".join([HEADER.pack(len(text), payload.size, False), text, *payload.pieces])
            with self._sending:
                self._socket.sendall(frame)
                self.frames_sent += 1
            return
        frame = HEADER.pack(len(text), payload.size, True) + text
        descriptor = payload.share()
        try:
            with self._sending:
                sent = self._socket.sendmsg(
                    [frame], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, DESCRIPTOR.pack(descriptor))]
                )
                if sent < len(frame):
                    self._socket.sendall(frame[sent:])
                self.frames_sent += 1
        finally:
            os.close(descriptor)

    def receive(self) -> tuple[Message, Buffer]:
        """Waits for the next message and its payload. Raises EOFError once the server has gone."""
        data = self._unread
        while len(data) < HEADER.size:
            data += self._read(FIRST_READ_BYTES)
        text_size, payload_size, is_shared = HEADER.unpack_from(data)
        text_end = HEADER.size + text_size
        end = text_end if is_shared else text_end + payload_size
        if len(data) < end:
            data = self._complete(data, end)
        self._unread = data[end:]
        message = decode_json(data[HEADER.size : text_end].decode())[0]
        if is_shared:
            return message, map_shared(self._descriptors.popleft(), payload_size)
        # The copy is aligned and writable, as a model's arrays must be.
        return message, bytearray(data[text_end:end])

    def receive_channel(self) -> Channel:
        """Receives one of the sockets that the server passes before its first frame."""
        self._read(1)
        return Channel(self._descriptors.popleft())

    def _complete(self, start: bytes, size: int) -> bytes:
        """Reads until a frame that begins with `start` has all its `size` bytes."""
        parts = [start]
        missing = size - len(start)
        while missing:
            parts.append(self._read(min(missing, MAX_INLINE_BYTES)))
            missing -= len(parts[-1])
        return b"".join(parts)

    def _read(self, limit: int) -> bytes:
        data, ancillary, flags, _ = self._socket.recvmsg(limit, ANCILLARY_BYTES)
        if not data:
            raise EOFError
        if flags & TRUNCATED_ANCILLARY:
            raise OSError("no file descriptor is left for a tensor's shared memory; raise `ulimit -n`")
        if ancillary:
            self._descriptors.append(DESCRIPTOR.unpack(ancillary[0][2])[0])
        return data
