"""A model's config as JSON: reading it, and completing it in `auto_complete_config`."""

from __future__ import annotations

import json
from typing import Any, Dict

Json = Dict[str, Any]

REQUIRED_KEYS = ("name", "data_type", "dims")


def get_input_config_by_name(model_config: Json, name: str) -> Json | None:
    return find_tensor(model_config, "input", name)


def get_output_config_by_name(model_config: Json, name: str) -> Json | None:
    return find_tensor(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Json) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


def find_tensor(config: Json, role: str, name: str) -> Json | None:
    return next((tensor for tensor in config.get(role, ()) if tensor["name"] == name), None)


class ModelConfig:
    """The config that `auto_complete_config` edits. A change that contradicts config.pbtxt raises ValueError."""

    def __init__(self, model_config: str) -> None:
        # Some models use this attribute directly, so it keeps Triton's name.
        self._model_config: Json = json.loads(model_config)

    def as_dict(self) -> Json:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        written = self._model_config["max_batch_size"]
        if written > max_batch_size:
            raise conflict("max_batch_size", written, max_batch_size)
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise conflict("the scheduler", scheduler, "dynamic_batching")
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Json) -> None:
        check_keys("the transaction policy", transaction_policy_dict, (), ("decoupled",))
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise conflict(f"`{key}`", policy[key], value)

    def add_input(self, input: Json) -> None:
        self._add_tensor("input", input, ("optional",))

    def add_output(self, output: Json) -> None:
        self._add_tensor("output", output, ())

    def _add_tensor(self, role: str, tensor: Json, optional_keys: tuple[str, ...]) -> None:
        subject = f"{role} '{tensor['name']}'" if "name" in tensor else f"an {role}"
        check_keys(subject, tensor, REQUIRED_KEYS, optional_keys)
        given = {**tensor, "dims": list(tensor["dims"])}
        known = find_tensor(self._model_config, role, tensor["name"])
        if known is None:
            self._model_config[role].append(given)
            return
        for key, value in given.items():
            if known.get(key) not in (None, "TYPE_INVALID", [], value):
                raise conflict(f"`{key}` of {subject}", known[key], value)
        known.update(given)


def check_keys(subject: str, given: Json, required: tuple[str, ...], optional: tuple[str, ...]) -> None:
    for key in given:
        if key not in required + optional:
            raise ValueError(f"{subject} has `{key}`, but takes only {', '.join(required + optional)}")
    for key in required:
        if key not in given:
            raise ValueError(f"{subject} lacks `{key}`")


def conflict(subject: str, written: object, given: object) -> ValueError:
    return ValueError(f"{subject} is {written} in the config, but auto_complete_config makes it {given}")
