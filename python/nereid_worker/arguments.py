"""Checks on what a model passes in, so that a mistake raises on its own line and never reaches the server."""

from __future__ import annotations

import json
import operator
from typing import Any

from .errors import TritonModelException


def text(value: object) -> str:
    """Returns a str argument. Bytes are decoded, as in Triton: a name often comes straight from a BYTES tensor."""
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str):
        raise TypeError(f"expected a str, got {type(value).__name__}")
    return value


def unsigned(value: Any, name: str) -> int:
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise TritonModelException(f"{name} must be from 0 to 2**64 - 1, got {number}")
    return number


def parameters_to_json(parameters: dict[str, Any] | None) -> str:
    if parameters is None:
        return "{}"
    if not isinstance(parameters, dict):
        raise TritonModelException(f"parameters must be a dict, got {type(parameters)}")
    for key, value in parameters.items():
        if not isinstance(key, str):
            raise TritonModelException(f"Expect parameters keys to have type str, found type {type(key)}")
        if not isinstance(value, (bool, int, float, str)):
            raise TritonModelException(
                f"Expect parameters values to have type bool/int/str, found type {type(value)}; a float will do too"
            )
    return json.dumps(parameters, allow_nan=False)
