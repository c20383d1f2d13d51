"""A model's exceptions, as the log and a load's diagnostics show them."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from weakref import WeakKeyDictionary

from .channel import Message
from .errors import TritonError
from .instance import instance
from .logger import Logger

# The exception that ended each thread. It is recorded before the thread's response senders are finalized.
crashes: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()


def note_crashes() -> None:
    report = threading.excepthook

    def note(crash: threading.ExceptHookArgs) -> None:
        if crash.exc_value and not isinstance(crash.exc_value, SystemExit):
            crashes[threading.current_thread()] = summarize(crash.exc_value)
        report(crash)

    threading.excepthook = note


def summarize(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def log_traceback(step: str, error: BaseException) -> None:
    """Logs an exception's traceback from the model's first frame, since the worker's frames tell its author nothing."""
    frames = error.__traceback__
    while frames and not is_in_model(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    Logger.log_error(f"{step} failed\n{''.join(lines).rstrip()}")


def report_batch_failure(error: BaseException, request_count: int) -> TritonError:
    """Logs an exception that failed a batch, and returns the error for its callers."""
    log_traceback("execute", error)
    # An exception's text may quote any request of the batch.
    shared = f"{type(error).__name__}, in a batch that it shared with others; the server's log says why"
    cause = summarize(error) if request_count == 1 else shared
    return TritonError(f"Failed to process the request(s) for model '{instance.model_name}', message: {cause}")


def diagnose(step: str, error: BaseException) -> Message:
    """Describes an exception for a load's diagnostics, as the `PythonExceptionReport` of the server."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    problem: Message = {"message": f"{step} failed: {summarize(error)}"}
    for file, line in places:
        if is_in_model(file):
            problem["place"] = {"file": file, "line": line or 1, "column": 1}
    if isinstance(error, ModuleNotFoundError) and error.name:
        problem["fix"] = (
            f"install the package that has `{error.name.split('.')[0]}` with `{sys.executable} -m pip install`, "
            "or activate an environment that has it"
        )
    return problem


def is_in_model(file: str) -> bool:
    return file.startswith(instance.code_folder + os.sep)
