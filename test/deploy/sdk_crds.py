"""Prints CRDs with the fields and types of KServe's SDK, which is generated from the same Go types as the real ones."""

import json
import re
from typing import Any

from kserve import models
from kubernetes import client

SCALARS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "datetime": "string"}


def schema(name: str) -> dict[str, Any]:
    if name in SCALARS:
        return {"type": SCALARS[name]}
    if match := re.fullmatch(r"list\[(.*)\]", name, re.IGNORECASE):
        return {"type": "array", "items": schema(match[1])}
    if match := re.fullmatch(r"dict[(\[]str, (.*)[)\]]", name, re.IGNORECASE):
        return {"type": "object", "additionalProperties": schema(match[1])}
    model = getattr(models, name, None) or getattr(client, name, None)
    if model is None or name.endswith("Quantity"):
        return {"x-kubernetes-preserve-unknown-fields": True}
    if name == "V1ResourceRequirements":
        # The SDK calls a quantity a string, and Kubernetes takes numbers too.
        return {"type": "object", "properties": dict.fromkeys(["limits", "requests"], schema("dict(str, Quantity)"))}
    fields = {model.attribute_map[field]: schema(kind) for field, kind in model.openapi_types.items()}
    return {"type": "object", "properties": fields}


def crd(kind: str, version: str, scope: str, spec: str) -> dict[str, Any]:
    plural, root = f"{kind.lower()}s", {"type": "object", "properties": {"spec": schema(spec)}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.serving.kserve.io"},
        "spec": {
            "group": "serving.kserve.io",
            "names": {"kind": kind, "plural": plural},
            "scope": scope,
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}],
        },
    }


service = crd("InferenceService", "v1beta1", "Namespaced", "V1beta1InferenceServiceSpec")
runtime = crd("ClusterServingRuntime", "v1alpha1", "Cluster", "V1alpha1ServingRuntimeSpec")
print(json.dumps([service, runtime]))
