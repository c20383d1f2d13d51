"""Keeps a worker to the model's files as they were when it loaded, as ts/backends/javascript/loaded-files.ts does."""

from __future__ import annotations

import contextlib
import hashlib
import json
import linecache
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from typing import Any, NamedTuple

from .errors import TritonModelException
from .instance import instance

FOLDER_VARIABLE = "NEREID_LOADED_FILES"
RECORD = "files.v1.json"
WRITTEN = "written.v1"

# The audit events that change files, each with how many of its first arguments are paths.
WRITERS = {"open": 1, "os.rename": 2, "os.remove": 1, "os.truncate": 1, "sqlite3.connect": 1}


class LoadedFile(NamedTuple):
    path: str
    stamp: str
    # The path of a saved copy. Only source files have one.
    copy: str | None = None
    # The SHA-256 of a small file that has no copy.
    hash: str | None = None

    def has_changed(self) -> bool:
        try:
            stats = os.stat(self.path)
            if self.stamp == f"{stats.st_size} {stats.st_mtime_ns}":
                return False
            if not self.stamp.startswith(f"{stats.st_size} "):
                return True
            loaded_hash = hash_file(self.copy) if self.copy else self.hash
            return not loaded_hash or loaded_hash != hash_file(self.path)
        except OSError:
            return True

    def changed_message(self) -> str:
        fix = 'load the model again, or if it is meant to change, set the parameter nereid.map_weights to "true"'
        return f"{self.path} has changed since the model was loaded; {fix}"


def hash_file(path: str) -> str:
    # The path is given as bytes, so that the audit hook can tell this read from the model's.
    with open(os.fsencode(path), "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


class LoadedFileTracker:
    def __init__(self, folder: str) -> None:
        self._record = os.path.join(folder, RECORD)
        self._journal = os.path.join(folder, WRITTEN)
        self._by_path: dict[str, LoadedFile] | None = None
        self._noted: set[str] = set()

    def check(self) -> None:
        """Raises if a file has changed, so that a new process would not run the model that was loaded."""
        written = self._written()
        for file in (self._files() or {}).values():
            is_kept = file.copy and os.path.exists(file.path)
            if file.has_changed() and not is_kept and os.path.realpath(file.path) not in written:
                raise TritonModelException(file.changed_message())

    def redirect_imports(self) -> None:
        """Imports changed sources from their saved copies. `__file__` and tracebacks still name the user's file."""
        get_code = SourceFileLoader.get_code

        def get_loaded_code(loader: SourceFileLoader, name: str) -> Any:
            file = self._changed_source(loader.path)
            if file and file.copy:
                source = loader.get_data(file.copy)
                # Tracebacks and `torch.jit.script` read the source from here. An entry with no time is never refreshed.
                lines = decode_source(source).splitlines(keepends=True)
                linecache.cache[loader.path] = (len(source), None, lines, loader.path)
                return loader.source_to_code(source, loader.path)
            return get_code(loader, name)

        SourceFileLoader.get_code = get_loaded_code  # type: ignore[assignment, method-assign]

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Records the model's own writes, since a change that it made itself must not stop a restart."""
        paths = [os.fsdecode(it) for it in arguments[: WRITERS[event]] if isinstance(it, (str, bytes, os.PathLike))]
        for path in paths:
            if path in (self._record, self._journal):
                continue
            if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
                with contextlib.suppress(OSError, ValueError):
                    self._note_write(os.path.realpath(path))
            elif not instance.is_serving and path.endswith(".py") and not isinstance(arguments[0], bytes):
                # A source that is read as text, as `runpy` does, would be the new one.
                file = self._changed_source(path)
                if file:
                    raise OSError(file.changed_message())

    def _note_write(self, path: str) -> None:
        files = self._files()
        if path not in self._noted and (files is None or path in files):
            self._noted.add(path)
            with open(self._journal, "ab") as journal:
                journal.write(os.fsencode(path) + b"\0")

    def _changed_source(self, path: str) -> LoadedFile | None:
        """The file at `path`, if something other than the model has changed it since the load."""
        file = (self._files() or {}).get(os.path.abspath(path))
        return file if file and file.has_changed() and os.path.realpath(path) not in self._written() else None

    def _files(self) -> dict[str, LoadedFile] | None:
        """The recorded files, by both real and listed path. None until the load has ended."""
        if self._by_path is None and os.path.exists(self._record):
            with open(self._record, "rb") as record:
                files = [LoadedFile(**fields) for fields in json.load(record)]
            self._by_path = {path: file for file in files for path in (file.path, os.path.realpath(file.path))}
        return self._by_path

    def _written(self) -> set[str]:
        if not os.path.exists(self._journal):
            return set()
        with open(self._journal, "rb") as journal:
            return set(os.fsdecode(journal.read()).split("\0"))


def keep_to_loaded_files() -> None:
    """Guards against changes to the model's files since its load. Call it before the model is imported."""
    folder = os.environ.pop(FOLDER_VARIABLE, None)
    if folder:
        files = LoadedFileTracker(folder)
        files.check()
        files.redirect_imports()
        # Every `id()` is an event too, and Python calls a plain function several times faster than a method.
        sys.addaudithook(lambda event, arguments: files.audit(event, arguments) if event in WRITERS else None)
