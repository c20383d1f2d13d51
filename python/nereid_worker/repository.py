"""The functions with which a model loads, unloads and checks other models."""

from __future__ import annotations

import base64
from typing import Any

from .arguments import text
from .errors import TritonModelException
from .instance import instance
from .link import link


def get_model_dir() -> str:
    return instance.version_folder


def load_model(model_name: str, config: str = "", files: dict[str, bytes] | None = None) -> None:
    """Loads another model. The keys of `files` are as in the load API, such as `file:1/model.onnx`."""
    encoded = {text(key): base64.b64encode(content).decode() for key, content in (files or {}).items()}
    call_server("loadFor", instance.model_name, another_model(model_name), {**encoded, "config": text(config)})


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    call_server("unload", another_model(model_name), {"unload_dependents": bool(unload_dependents)})


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    return bool(call_server("isReady", text(model_name), text(model_version)))


def another_model(name: str) -> str:
    if text(name) == instance.model_name:
        raise TritonModelException("a model cannot load or unload itself, since that waits for this call to end")
    return text(name)


def call_server(method: str, *arguments: object) -> Any:
    return link.ask({"type": "ask", "method": method, "arguments": arguments})
