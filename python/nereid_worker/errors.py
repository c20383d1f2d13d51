from __future__ import annotations

from enum import IntEnum

# As in crates/status/src/lib.rs.
MODEL_ERROR = "model-error"


class TritonModelException(Exception):
    pass


class ErrorCode(IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


class TritonError:
    """The error that a response carries. It is a value, and not an exception."""

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str, code: int = ErrorCode.INTERNAL) -> None:
        self._message = str(message)
        self._code = ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, {self._code.name})"


def pack_error(error: TritonError) -> dict[str, str]:
    return {"code": error.code().name, "message": error.message(), "reason": MODEL_ERROR}


def error_text(packed: dict[str, str]) -> str:
    """The whole text of an error from the server: its message, and then its help if it has any."""
    return f"{packed['message']}; {packed['help']}" if "help" in packed else packed["message"]


def unpack_error(packed: dict[str, str]) -> TritonError:
    """The error of a call to another model. Triton's words open one that was refused before it ran."""
    is_refusal = packed["code"] in ("NOT_FOUND", "INVALID_ARG") and packed.get("reason") != MODEL_ERROR
    opening = "Error when running inference: " if is_refusal else ""
    return TritonError(opening + error_text(packed), ErrorCode[packed["code"]])
