"""Handles the server's messages: commands on the main thread, where the model runs, and events on another.

crates/backend-worker/src/sockets.rs describes the three sockets.
"""

from __future__ import annotations

import os
import threading
import traceback
from queue import SimpleQueue
from typing import Callable, NoReturn

from . import process
from .channel import Channel, Message
from .failures import diagnose, log_traceback
from .forks import forks
from .instance import instance
from .link import link
from .model import ModelRunner
from .payload import Buffer
from .request import unpack_request
from .sender import InferenceResponseSender, find_sender


class Worker:
    def __init__(self, events: Channel) -> None:
        self._events = events
        self._commands = events.receive_channel()
        self._results = events.receive_channel()
        self._model = ModelRunner()
        # Readiness checks have their own queue and thread, so that a busy model still answers them.
        self._probes: SimpleQueue[Message] = SimpleQueue()
        # The id of the latest request to arrive. Ids only rise.
        self._last_request = 0
        # The cancellations that are yet to be passed on, since one may arrive before its request.
        self._cancelled: set[int] = set()

    def run(self) -> NoReturn:
        start_thread("nereid-receive", lambda: self._handle_event(*self._events.receive()))
        start_thread("nereid-ready", lambda: self._run_command(self._probes.get()))
        repeat(self._handle_next_command)

    def _handle_event(self, message: Message, payload: Buffer) -> None:
        kind = message["type"]
        if kind == "reply":
            link.deliver(message, payload)
        elif kind == "cancel":
            self._cancelled.add(message["id"])
            self._pass_on_cancellations()
        elif kind == "receipt":
            sender = find_sender(message["id"])
            if sender:
                sender._acknowledge(message["steps"])
        else:
            self._probes.put(message)

    def _handle_next_command(self) -> None:
        message, payload = self._commands.receive()
        if message["type"] != "execute":
            self._run_command(message)
            return
        requests = []
        for key, packed in message["requests"]:
            sender = InferenceResponseSender(key, packed["outputs"], self._model.is_decoupled)
            requests.append(unpack_request(packed, payload, instance.model_name, sender))
            self._last_request = key
        if self._cancelled:
            self._pass_on_cancellations()
        self._model.execute(requests).send(self._results)

    def _pass_on_cancellations(self) -> None:
        """Cancels the requests that have arrived. Two threads call it, and a request may be cancelled by both."""
        for request in self._cancelled.copy():
            if request <= self._last_request:
                self._cancelled.discard(request)
                sender = find_sender(request)
                if sender:
                    sender._cancel()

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


def start_thread(name: str, step: Callable[[], None]) -> None:
    threading.Thread(target=repeat, args=[step], name=name, daemon=True).start()


def repeat(step: Callable[[], None]) -> NoReturn:
    """Runs `step` again and again, and ends the process when it fails or the server has gone."""
    try:
        while True:
            step()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        # A plain exit would wait for the model's threads, and the server for this process.
        os._exit(1)


def main() -> NoReturn:
    process.bind_to_server()
    events = Channel(process.take_socket())
    link.connect(events)
    forks.listen()
    Worker(events).run()
