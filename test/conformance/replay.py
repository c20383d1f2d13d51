#!/usr/bin/env python3
"""Replay HTTP exchanges recorded from Triton 2.70.0 against a server and compare the meaning.

Extra keys, the order of named items, float spelling, error wording and counters may differ.
A case with `ours` is one where we choose to differ: only its status is checked, against that list.
"""

from __future__ import annotations

import argparse
import base64
import itertools
import json
import math
import shutil
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

from harness import MODELS, Reply, Server

NOT_IN_CORE = ("ensemble", "sequence", "decoupled")
REGION = Path("/dev/shm/conformance_region")
# The identity backend's demonstration parameters, and Triton's echo of unset sequence flags.
NOISE = {"param0", "param1", "param2", "param3", "sequence_id", "sequence_start", "sequence_end"}
UNKNOWN_MODEL = "Request for unknown model"


def payload(case: dict[str, Any], side: str) -> bytes:
    if f"{side}_body_base64" in case:
        return base64.b64decode(case[f"{side}_body_base64"])
    return str(case[f"{side}_body"]).encode()


def decode(reply: Reply) -> Any:
    """The reply as JSON, with each binary output's bytes under `bytes`."""
    body = zlib.decompress(reply.body, 47) if "content-encoding" in reply.headers else reply.body
    if reply.headers.get("content-type", "").startswith("text/event-stream"):
        return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
    at = int(reply.headers.get("inference-header-content-length", len(body)))
    value = json.loads(body[:at])
    for output in value.get("outputs", []) if isinstance(value, dict) else []:
        size = output.get("parameters", {}).get("binary_data_size")
        if size is not None:
            output["bytes"], at = body[at : at + size], at + size
        elif output.get("datatype") == "FP32" and "data" in output:
            output["data"] = [struct.unpack("f", struct.pack("f", x))[0] for x in output["data"]]
    return value


def difference(want: Any, got: Any, at: str, keys_only: bool) -> str | None:
    """Where `got` lacks something that `want` has."""
    if isinstance(want, dict) and isinstance(got, dict):
        for key, value in want.items():
            if key in NOISE or (key == "parameters" and value and set(value) <= NOISE):
                continue
            if key in ("instance_group", "reason"):  # they depend on the machine and on wording
                continue
            found = difference(value, got[key], f"{at}.{key}", keys_only) if key in got else f"{at}.{key} is missing"
            if found:
                return found
        return None
    if isinstance(want, list) and isinstance(got, list):
        if not keys_only and len(want) != len(got):
            return f"{at} has {len(got)} items, not {len(want)}"
        if all(isinstance(x, dict) and "name" in x for x in want + got):
            want, got = (sorted(xs, key=lambda x: (x["name"], x.get("version", ""))) for xs in (want, got))
        found_all = (difference(w, g, f"{at}[{i}]", keys_only) for i, (w, g) in enumerate(zip(want, got, strict=False)))
        return next(filter(None, found_all), None)
    both_nan = all(isinstance(x, float) and math.isnan(x) for x in (want, got))
    if want == got or both_nan or (keys_only and type(want) is type(got)):
        return None
    return f"{at} is {got!r:.60}, not {want!r:.60}"


def judge(case: dict[str, Any], got: Reply, as_recorded: bool) -> str | None:
    ours = None if as_recorded else case.get("ours")
    statuses = ours["status"] if ours else [case["status"]]
    if got.status not in statuses:
        return f"status {got.status}, not {statuses}: {got.body[:120]!r}"
    want = Reply(case["status"], {k.lower(): v for k, v in case["response_headers"].items()}, payload(case, "response"))
    if not want.body or (ours and got.status < 400):
        return None
    if got.status >= 400:
        message = decode(got).get("error")
        if not message:
            return "the error has no message"
        if UNKNOWN_MODEL.encode() in want.body and UNKNOWN_MODEL not in message:
            return f"the message lacks {UNKNOWN_MODEL!r}"
        return None
    keys_only = case["path"].endswith("/stats") or case["path"] == "/v2"
    return difference(decode(want), decode(got), "body", keys_only)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="command that takes tritonserver's flags, e.g. 'npm start --'")
    parser.add_argument("--core", action="store_true", help="inference and metadata only, on plain models")
    parser.add_argument("--as-recorded", action="store_true", help="ignore `ours`: for checking Triton itself")
    parser.add_argument("--exchanges", type=Path, default=Path(__file__).with_name("exchanges.jsonl"))
    args = parser.parse_args()
    cases = [json.loads(line) for line in args.exchanges.read_text().splitlines()]
    cases = [case for case in cases if case["stage"] == "core" or not args.core]
    failed = 0
    REGION.write_bytes(struct.pack("<32i", *range(16), *[1] * 16).ljust(256, b"\0"))
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch, "models")
        shutil.copytree(MODELS, repository, ignore=shutil.ignore_patterns(*NOT_IN_CORE) if args.core else None)
        for flags, group in itertools.groupby(cases, key=lambda case: case["flags"]):
            with Server(args.server, repository, flags) as server:
                for case in group:
                    try:
                        got = server.request(
                            case["method"], case["path"], payload(case, "request"), case["request_headers"]
                        )
                        problem = judge(case, got, args.as_recorded)
                    except (OSError, ValueError, AttributeError) as error:
                        problem = repr(error)
                    if case["path"].endswith("/unload"):
                        time.sleep(0.5)  # the reply may come before the model is gone
                    if problem:
                        failed += 1
                        print(f"{case['case']}: {problem}")
    REGION.unlink()
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
