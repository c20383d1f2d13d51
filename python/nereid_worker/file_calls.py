"""Tells an observer of the files that Python's own functions open or change.

The functions are wrapped. An audit hook would see the same calls, but it cannot be removed, and it slows every `id()`.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
from abc import ABCMeta
from typing import Any, Callable, Iterable, Tuple

# A path argument, which may also be a descriptor or a mistake, and whether the call may change that file.
Access = Tuple[object, bool]
# Takes a call's arguments, and returns the files that it is about to use.
ListAccesses = Callable[..., Iterable[Access]]
Observer = Callable[[Any, bool], None]


def opened_by_mode(file: object, mode: str = "r", *_: object, **__: object) -> list[Access]:
    return [(file, any(letter in mode for letter in "wax+"))]


def opened_by_flags(path: object, flags: int, *_: object, **__: object) -> list[Access]:
    return [(path, bool(flags & (os.O_WRONLY | os.O_RDWR)))]


def changed(path: object, *_: object, **__: object) -> list[Access]:
    return [(path, True)]


def renamed(src: object, dst: object, **_: object) -> list[Access]:
    return [(src, True), (dst, True)]


def connected(database: object, *_: object, **__: object) -> list[Access]:
    return [(database, True)]


class ObservedFunction:
    """Stands in for a built-in function. Like one, it does not become a method when a class holds it."""

    def __init__(self, original: Any, before: Callable[..., None]) -> None:
        functools.update_wrapper(self, original)
        self._original = original
        self._before = before

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._before(*args, **kwargs)
        return self._original(*args, **kwargs)

    # Sets such as `os.supports_dir_fd` hold the original.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> str:
        return str(self._original.__name__)

    def __repr__(self) -> str:
        return repr(self._original)


def observed_class(original: Any, before: Callable[..., None]) -> type:
    """Returns a subclass that stands in for a built-in class. The original's instances count as its own."""

    def initialize(self: object, /, *args: Any, **kwargs: Any) -> None:
        before(*args, **kwargs)
        original.__init__(self, *args, **kwargs)

    def accept_original(asked: type, candidate: type) -> Any:
        return issubclass(candidate, original) if asked is stand_in else NotImplemented

    members = {"__init__": initialize, "__subclasshook__": classmethod(accept_original)}
    stand_in = ABCMeta(original.__name__, (original,), {**members, "__module__": original.__module__})
    return stand_in


def observe_file_calls(observer: Observer) -> None:
    """Calls `observer` with each path, and whether it may change, before the call. What it raises fails the call."""
    listers: dict[Any, ListAccesses] = {
        open: opened_by_mode,
        io.FileIO: opened_by_mode,
        os.open: opened_by_flags,
        **dict.fromkeys([os.remove, os.unlink, os.truncate], changed),
        **dict.fromkeys([os.rename, os.replace], renamed),
    }
    with contextlib.suppress(ImportError):
        import _sqlite3

        listers.update(dict.fromkeys([_sqlite3.connect, _sqlite3.Connection], connected))

    def stand_in(original: Any, list_accesses: ListAccesses) -> object:
        def before(*args: Any, **kwargs: Any) -> None:
            try:
                accesses = list_accesses(*args, **kwargs)
            except TypeError:
                # The original has the better message for wrong arguments.
                return
            for path, may_change in accesses:
                if isinstance(path, (str, bytes, os.PathLike)):
                    observer(path, may_change)

        return (observed_class if isinstance(original, type) else ObservedFunction)(original, before)

    replace_everywhere({id(original): stand_in(original, lister) for original, lister in listers.items()})


def replace_everywhere(stand_ins: dict[int, object]) -> None:
    """Replaces objects, given by id, under every name that the modules imported so far have for them."""
    # Before Python 3.11, pathlib keeps the functions of `os` in a class.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for holder in [*sys.modules.values(), accessor]:
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value) in stand_ins:
                setattr(holder, name, stand_ins[id(value)])
