"""Calls a PyTorch model with a config's tensors, by the rules of the `pytorch` backend."""

import re
from typing import Any

import torch
from torch.utils import _pytree as pytree


def position(name: str) -> int | None:
    match = re.search(r"__(\d+)$", name)
    return int(match[1]) if match else None


def flatten(value: Any, key: str = "") -> dict[str, torch.Tensor]:
    """A result's tensors in order, with keys such as `boxes.0`."""
    if isinstance(value, torch.Tensor):
        return {key: value}
    named = value._asdict() if hasattr(value, "_asdict") else value
    items = named.items() if isinstance(named, dict) else enumerate(named or ())
    return {path: leaf for name, item in items for path, leaf in flatten(item, f"{key}.{name}".lstrip(".")).items()}


class BoundNetwork(torch.nn.Module):
    """Takes and returns tensors in the config's order, whatever the network's signature is. It computes in `dtype`."""

    def __init__(self, network: Any, inputs: list[str], outputs: list[str], structure: Any, dtype: Any = None) -> None:
        """`structure` is how a `torch.export` program nests its inputs, with their names. TorchScript has none."""
        super().__init__()
        self.network = network.to(dtype) if dtype else network
        self.inputs, self.outputs, self.structure, self.dtype = inputs, outputs, structure, dtype

    def call(self, given: dict[str, torch.Tensor]) -> Any:
        if self.structure:
            names, nesting = self.structure
            args, kwargs = pytree.tree_unflatten([given[name] for name in names], nesting)
            return self.network(*args, **kwargs)
        arguments = self.network.forward.schema.arguments[1:]
        if len(arguments) == 1 and arguments[0].type.kind() == "DictType":
            return self.network(given)
        if set(given) <= {argument.name for argument in arguments}:
            return self.network(**given)
        if all(position(name) is not None for name in given):
            return self.network(**{arguments[position(name) or 0].name: tensor for name, tensor in given.items()})
        return self.network(*given.values())

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        lowered = [each.to(self.dtype) if self.dtype and each.is_floating_point() else each for each in tensors]
        found = flatten(self.call(dict(zip(self.inputs, lowered, strict=True))))
        in_order = list(found.values())
        if set(self.outputs) <= set(found):
            results = [found[name] for name in self.outputs]
        elif all(position(name) is not None for name in self.outputs):
            results = [in_order[position(name) or 0] for name in self.outputs]
        else:
            results = in_order[: len(self.outputs)]
        return tuple(each.float() if each.dtype == self.dtype else each for each in results)


class ByName(torch.nn.Module):
    """Gives a positional module the config's names, for the backend to bind by."""

    def __init__(self, module: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs

    def run(self, given: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        results = flatten(self.module(*(given[name] for name in self.inputs))).values()
        return by_position(dict(zip(self.outputs, results, strict=True)))


class TakesDictionary(ByName):
    def forward(self, given: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return self.run(given)


class TakesArguments(ByName):
    """Takes its inputs in the order of `by_position`, since `torch.export` frees no axis of a `**keywords` input."""

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.run(dict(zip(by_position(dict.fromkeys(self.inputs)), tensors, strict=True)))


def by_position(named: dict[str, Any]) -> dict[str, Any]:
    """Orders names such as `INPUT__1` by their numbers, so that binding by name and by position agree."""
    if any(position(name) is None for name in named):
        return named
    return dict(sorted(named.items(), key=lambda item: position(item[0]) or 0))
