"""Runs the user's TritonPythonModel, from its import to `finalize`."""

from __future__ import annotations

import asyncio
import importlib
import json
import os
import sys
import threading
from concurrent.futures import Future
from typing import Any, Coroutine

from .batch_result import BatchResult
from .config import ModelConfig, using_decoupled_model_transaction_policy
from .errors import TritonModelException
from .failures import note_crashes, report_batch_failure
from .instance import instance
from .loaded_files import keep_to_loaded_files
from .logger import Logger
from .request import InferenceRequest
from .response import InferenceResponse


class ModelRunner:
    def __init__(self) -> None:
        self.is_decoupled = False
        self._class: Any = None
        self._object: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting_loop = threading.Lock()
        # The `execute` coroutines in flight. They are kept here since the event loop holds its tasks only weakly.
        self._running: set[Future[None]] = set()

    def load(self, name: str, version_folder: str, file: str) -> dict[str, bool]:
        """Imports the model's class. An absolute `file` is that of a backend, which is outside the model's folder."""
        instance.model_name = name
        instance.version_folder = version_folder
        model_folder, version = os.path.split(version_folder)
        note_crashes()
        keep_to_loaded_files()
        is_backend = os.path.isabs(file)
        instance.code_folder = os.path.dirname(file) if is_backend else model_folder
        sys.path += [instance.code_folder, version_folder] if is_backend else [version_folder, model_folder]
        # In Triton the classes come from a module of this name, and some models import it.
        sys.modules["c_python_backend_utils"] = importlib.import_module("triton_python_backend_utils")
        names = os.path.splitext(file)[0].split(os.sep)
        # A model's own file is imported as part of its version folder's package, so that relative imports work.
        module = importlib.import_module(names[-1] if is_backend else ".".join([version, *names]))
        self._class = getattr(module, "TritonPythonModel", None)
        if self._class is None:
            raise TritonModelException(f"{file} has no class named TritonPythonModel")
        return {method: hasattr(self._class, method) for method in ("auto_complete_config", "is_ready")}

    def complete(self, config: str) -> str:
        completed = self._class.auto_complete_config(ModelConfig(config))
        if not isinstance(completed, ModelConfig):
            raise TritonModelException(f"it must return the config that it was given, not {type(completed).__name__}")
        return json.dumps(completed.as_dict(), default=lambda numpy_value: numpy_value.tolist())

    def initialize(self, args: dict[str, str]) -> None:
        self.is_decoupled = using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
        self._object = self._class()
        if hasattr(self._object, "initialize"):
            self._resolve(self._object.initialize(args))
        if not hasattr(self._object, "execute"):
            Logger.log_warn("TritonPythonModel has no method named execute, so every request will fail")
        instance.is_serving = True

    def execute(self, requests: list[InferenceRequest]) -> BatchResult:
        """Runs a batch, and returns once the model can take the next. A decoupled model may still be responding."""
        result = BatchResult()
        try:
            returned = self._object.execute(list(requests))
            if self.is_decoupled and asyncio.iscoroutine(returned):
                future = asyncio.run_coroutine_threadsafe(self._finish(returned, requests), self._event_loop())
                self._running.add(future)
                future.add_done_callback(self._running.discard)
                return result
            responses = self._check_returned(requests, returned if type(returned) is list else self._resolve(returned))
            cancelled = reschedule(requests, responses)
            for request, response in zip(requests, responses):
                packed = response and request.get_response_sender()._pack_returned(response, result.payload)
                if packed:
                    result.responses.append(packed)
            if cancelled:
                self._resolve(self._object.execute(cancelled))
        except BaseException as error:
            fail(requests, error)
        return result

    def is_ready(self) -> bool:
        answer = self._resolve(self._object.is_ready())
        if not isinstance(answer, bool):
            raise TritonModelException(f"it must return a bool, not {type(answer).__name__}")
        return answer

    def finalize(self) -> None:
        was_serving = instance.is_serving
        instance.is_serving = False
        if was_serving and hasattr(self._object, "finalize"):
            self._resolve(self._object.finalize())
        self._object = None

    async def _finish(self, execution: Coroutine[Any, Any, Any], requests: list[InferenceRequest]) -> None:
        try:
            cancelled = reschedule(requests, self._check_returned(requests, await execution))
            if cancelled:
                await self._object.execute(cancelled)
        except BaseException as error:
            fail(requests, error)

    def _check_returned(self, requests: list[InferenceRequest], responses: object) -> list[InferenceResponse | None]:
        if responses is None:
            return []
        if self.is_decoupled:
            problem = f"Python model '{instance.model_name}' is using the decoupled mode"
            raise TritonModelException(f"{problem} and the execute function must return None. Use the senders.")
        if not isinstance(responses, list):
            raise TritonModelException(f"`execute` must return a list, not {type(responses).__name__}")
        if len(responses) != len(requests):
            raise TritonModelException(f"`execute` got {len(requests)} request(s), but returned {len(responses)}")
        for response in responses:
            if response is not None and not isinstance(response, InferenceResponse):
                raise TritonModelException(f"`execute` must return InferenceResponses, not {type(response).__name__}")
        return responses

    def _resolve(self, result: Any) -> Any:
        """Returns a method's result, waiting for it first if the method is an `async def`."""
        if not asyncio.iscoroutine(result):
            return result
        value, error = asyncio.run_coroutine_threadsafe(capture(result), self._event_loop()).result()
        if error is not None:
            raise error
        return value

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """The model's one event loop. It has its own thread, so that the model's tasks go on between batches."""
        with self._starting_loop:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="nereid-asyncio", daemon=True).start()
            return self._loop


async def capture(work: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """Returns a coroutine's result or exception.
    A SystemExit that escaped would stop the loop and strand its callers.
    """
    try:
        return await work, None
    except BaseException as error:
        return None, error


def reschedule(requests: list[InferenceRequest], responses: list[InferenceResponse | None]) -> list[InferenceRequest]:
    """Gives back the requests that the model wants to run again.
    Returns those that were cancelled meanwhile, which it must see once more to free their state.
    """
    if any(request._is_rescheduled and response for request, response in zip(requests, responses)):
        # Triton's words, misspelling included.
        raise TritonModelException("Expected a None object in the execute function return list for reschduled request")
    ended = [it for it in requests if it._is_rescheduled and not it.get_response_sender()._reschedule()]
    return [request for request in ended if request.is_cancelled()]


def fail(requests: list[InferenceRequest], error: BaseException) -> None:
    failure = report_batch_failure(error, len(requests))
    for request in requests:
        request.get_response_sender()._fail(failure)
