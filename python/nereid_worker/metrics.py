"""Custom metrics. Their values live in the server, so that instances which name the same series share it."""

from __future__ import annotations

import math
import weakref
from enum import IntEnum
from typing import Iterable

from .arguments import text
from .channel import Message
from .errors import TritonModelException
from .link import link


class MetricKind(IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


def register(holder: object, message: Message) -> int:
    """Creates a metric in the server and returns its handle, which is released when `holder` is collected."""
    handle: int = link.ask(message)
    weakref.finalize(holder, link.post, {"type": "release", "handle": handle})
    return handle


class MetricFamily:
    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: int) -> None:
        self._kind = MetricKind(kind)
        family = {"name": text(name), "help": text(description), "kind": self._kind.name}
        self._handle = register(self, {"type": "add_family", **family})

    def Metric(self, labels: dict[str, str] | None = None, buckets: Iterable[float] | None = None) -> Series:
        if (buckets is None) == (self._kind == MetricKind.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other kind of metric takes them")
        # The bucket for infinity is always there.
        bounds = [float(bound) for bound in (() if buckets is None else buckets) if bound != math.inf]
        named = {text(key): str(value) for key, value in (labels or {}).items()}
        return Metric(self._kind, {"type": "add_series", "family": self._handle, "labels": named, "bounds": bounds})


class Metric:
    def __init__(self, kind: MetricKind, message: Message) -> None:
        self._kind = kind
        self._handle = register(self, message)

    def increment(self, value: float) -> None:
        if self._kind == MetricKind.COUNTER and not value >= 0:
            raise TritonModelException(f"a counter can only rise, and cannot take {value}")
        self._update("increment", value, MetricKind.COUNTER, MetricKind.GAUGE)

    def set(self, value: float) -> None:
        self._update("set", value, MetricKind.GAUGE)

    def observe(self, value: float) -> None:
        self._update("observe", value, MetricKind.HISTOGRAM)

    def value(self) -> float:
        self._check("value", MetricKind.COUNTER, MetricKind.GAUGE)
        return float(link.ask({"type": "read_series", "handle": self._handle}))

    def _update(self, method: str, value: float, *kinds: MetricKind) -> None:
        self._check(method, *kinds)
        # The value travels as text, since JSON has no infinity or NaN.
        link.send({"type": "update", "handle": self._handle, "value": repr(float(value)), "replaces": method == "set"})

    def _check(self, method: str, *kinds: MetricKind) -> None:
        if self._kind not in kinds:
            raise TritonModelException(f"a {self._kind.name.lower()} has no `{method}`")


# For annotations within MetricFamily, where `Metric` is the method.
Series = Metric
