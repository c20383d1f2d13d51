"""The bytes of a message's tensors: sent inline after the message if they are few, and else in shared memory."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import sys
import tempfile
from typing import Union

# The payload of a message that was received.
Buffer = Union[bytearray, memoryview]

# As in crates/backend-worker/src/payload.rs.
ALIGNMENT = 64
MAX_INLINE_BYTES = 128 << 10

# Spelled out, since a Python that was built against an old glibc, as conda's are, lacks the names.
MFD_CLOEXEC_AND_ALLOW_SEALING = 0b11
F_ADD_SEALS = 1033
SEAL_SHRINK_GROW_AND_WRITE = 0b1110

memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None


class Payload:
    """The tensor bytes of one message. Each piece is borrowed, not copied, until the message is sent."""

    def __init__(self) -> None:
        self.size = 0
        # The tensors' bytes, with the padding between them.
        self.pieces: list[bytes | memoryview] = []

    def add(self, piece: bytes | memoryview) -> int:
        """Appends a piece, and returns its offset."""
        padding = -self.size % ALIGNMENT
        if padding:
            self.pieces.append(bytes(padding))
        offset = self.size + padding
        self.pieces.append(piece)
        self.size = offset + len(piece)
        return offset

    def share(self) -> int:
        """Writes the pieces to a file, and returns a descriptor for the caller to close.
        The server maps it if sealed.
        """
        memfd = memfd_create(b"nereid-tensors", MFD_CLOEXEC_AND_ALLOW_SEALING) if memfd_create else -1
        descriptor = memfd if memfd >= 0 else open_nameless_file()
        try:
            os.ftruncate(descriptor, self.size)
            offset = 0
            for piece in self.pieces:
                rest = memoryview(piece)
                while rest:
                    written = os.pwrite(descriptor, rest[: 1 << 30], offset)
                    offset += written
                    rest = rest[written:]
            if memfd >= 0:
                fcntl.fcntl(memfd, F_ADD_SEALS, SEAL_SHRINK_GROW_AND_WRITE)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor


def open_nameless_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def map_shared(descriptor: int, size: int) -> memoryview:
    """Maps a payload and closes its descriptor. The mapping is copy-on-write, since models may change their inputs."""
    try:
        return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY))
    finally:
        os.close(descriptor)
