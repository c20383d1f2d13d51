"""Handles the server's commands. The model runs on the main thread, while another thread goes on receiving."""

from __future__ import annotations

import functools
import os
import threading
import traceback
import weakref
from queue import SimpleQueue
from typing import Callable, NoReturn

from . import process
from .channel import Channel, Message
from .failures import diagnose, log_traceback
from .instance import instance
from .link import link
from .model import ModelRunner
from .request import unpack_request
from .sender import InferenceResponseSender

Task = Callable[[], None]


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._model = ModelRunner()
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        # Readiness checks have their own queue and thread, so that a busy model still answers them.
        self._probes: SimpleQueue[Task] = SimpleQueue()
        self._senders: weakref.WeakValueDictionary[int, InferenceResponseSender] = weakref.WeakValueDictionary()

    def run(self) -> NoReturn:
        threading.Thread(target=self._receive, name="nereid-receive", daemon=True).start()
        threading.Thread(target=run_tasks, args=[self._probes], name="nereid-ready", daemon=True).start()
        run_tasks(self._tasks)

    def _receive(self) -> NoReturn:
        try:
            while True:
                self._route(*self._channel.receive())
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _route(self, message: Message, payload: memoryview) -> None:
        kind = message["type"]
        if kind == "reply":
            link.deliver(message, payload)
        elif kind in ("cancel", "receipt"):
            sender = self._senders.get(message["id"])
            if sender and kind == "cancel":
                sender._cancel()
            elif sender:
                sender._acknowledge(message["steps"])
        elif kind == "execute":
            # The senders are made on this thread, so that a cancellation that comes next finds its request.
            senders = [self._open_sender(key, request["outputs"]) for key, request in message["requests"]]
            self._tasks.put(functools.partial(self._execute, message, payload, senders))
        else:
            (self._probes if kind == "is_ready" else self._tasks).put(functools.partial(self._run_command, message))

    def _open_sender(self, request: int, wanted: list[str]) -> InferenceResponseSender:
        sender = self._senders[request] = InferenceResponseSender(request, wanted, self._model.is_decoupled)
        return sender

    def _execute(self, message: Message, payload: memoryview, senders: list[InferenceResponseSender]) -> None:
        pairs = zip(message["requests"], senders)
        self._model.execute([unpack_request(packed, payload, instance.model_name, to) for (_, packed), to in pairs])
        link.send({"type": "done", "id": message["id"]})

    def _run_command(self, message: Message) -> None:
        model = self._model
        step = message["type"]
        actions: dict[str, Callable[[], object]] = {
            "greet": lambda: None,
            "import": lambda: model.load(message["name"], message["folder"], message["file"]),
            "auto_complete_config": lambda: model.complete(message["config"]),
            "initialize": lambda: model.initialize(message["args"]),
            "is_ready": model.is_ready,
            "finalize": model.finalize,
        }
        try:
            outcome = {"value": actions[step]()}
        except BaseException as error:
            log_traceback(step, error)
            outcome = {"problem": diagnose(step, error)}
        if step == "finalize":
            process.exit_now()
        link.send({"type": "done", "id": message["id"], **outcome})


def run_tasks(tasks: SimpleQueue[Task]) -> NoReturn:
    try:
        while True:
            tasks.get()()
    except BaseException:
        traceback.print_exc()
    finally:
        # A plain exit would wait for the model's threads, and the server for this process.
        os._exit(1)


def main() -> NoReturn:
    process.bind_to_server()
    channel = Channel(process.take_socket())
    link.connect(channel)
    Worker(channel).run()
