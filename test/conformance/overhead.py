#!/usr/bin/env python3
"""Serving overhead: server CPU time per request on models that do almost nothing. Needs h2load.

The server and a peer take turns, and the figure is the median of the peer's cost over the server's.
The peer is a real Triton (--triton), or else an estimate of it: a bare node:http server that moves
the same bytes, measured in the same run and scaled by the ratio that Triton 2.70.0 had to it.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from harness import MODELS, Server

GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
YARDSTICK = """
const reply = Buffer.alloc(Number(process.argv[2]), 32);
const port = Number(process.argv.find((a) => a.startsWith('--http-port=')).slice(12));
require('node:http').createServer((request, response) => {
  const chunks = [];
  request.on('data', (c) => chunks.push(c)).on('end', () => { Buffer.concat(chunks); response.end(reply); });
}).listen(port, '127.0.0.1');
"""


class Input(NamedTuple):
    name: str
    datatype: str
    shape: list[int]
    values: list[Any]

    def raw(self) -> bytes:
        code = {"INT32": "i", "INT64": "q", "FP32": "f"}[self.datatype]
        return struct.pack(f"<{len(self.values)}{code}", *self.values)


class Row(NamedTuple):
    name: str
    model: str
    inputs: list[Input]
    encoding: str  # json, binary or grpc
    connections: int
    reply_bytes: int  # of Triton's reply
    triton_over_yardstick: float  # a CPU-only release build against Node 20, on two cores
    target: float


def rows() -> list[Row]:
    rng = random.Random(1)

    def image(height: int, width: int) -> list[Input]:
        values = [rng.getrandbits(24) / 2**24 for _ in range(3 * height * width)]
        return [Input("INPUT0", "FP32", [3, height, width], values)]

    simple = [Input("INPUT0", "INT32", [1, 16], list(range(16))), Input("INPUT1", "INT32", [1, 16], [1] * 16)]
    ids = [rng.randrange(30522) for _ in range(256)]
    ner = [Input("input_ids", "INT64", [1, 256], ids), Input("attention_mask", "INT64", [1, 256], [1] * 256)]
    return [
        Row("small-json", "simple_dyn", simple, "json", 64, 260, 3.3, 4.0),
        Row("small-grpc", "simple_dyn", simple, "grpc", 64, 260, 3.4, 3.5),
        Row("ensemble", "ensemble", simple, "json", 64, 391, 8.0, 6.0),
        Row("ner-json", "ner", ner, "json", 16, 152221, 31.0, 9.0),
        Row("image-json", "identity_image", image(224, 224), "json", 8, 2901009, 21.0, 6.0),
        Row("image-binary", "identity_image", image(224, 224), "binary", 8, 602371, 3.4, 4.0),
        Row("frame-binary", "identity_image", image(540, 960), "binary", 8, 6221060, 1.7, 3.0),
    ]


def varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number: int, data: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(data)) + data


def encode(row: Row) -> tuple[bytes, list[str]]:
    """The request body and its headers."""
    if row.encoding == "grpc":
        message = field(1, row.model.encode())
        for x in row.inputs:
            shape = b"".join(map(varint, x.shape))
            message += field(5, field(1, x.name.encode()) + field(2, x.datatype.encode()) + field(3, shape))
        message += b"".join(field(7, x.raw()) for x in row.inputs)
        return struct.pack(">BI", 0, len(message)) + message, ["content-type: application/grpc", "te: trailers"]
    binary = row.encoding == "binary"
    inputs = [
        {"name": x.name, "datatype": x.datatype, "shape": x.shape}
        | ({"parameters": {"binary_data_size": len(x.raw())}} if binary else {"data": x.values})
        for x in row.inputs
    ]
    request = {"inputs": inputs} | ({"parameters": {"binary_data_output": True}} if binary else {})
    head = json.dumps(request, separators=(",", ":")).encode()
    if not binary:
        return head, ["content-type: application/json"]
    return head + b"".join(x.raw() for x in row.inputs), [f"inference-header-content-length: {len(head)}"]


def cpu_seconds(server: Server) -> float:
    """CPU time of the server's whole process group."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rsplit(")", 1)[1].split()
        except OSError:
            continue
        if int(fields[2]) == server.process.pid:
            ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def load(server: Server, row: Row, body: Path, headers: list[str], seconds: int, real: bool) -> tuple[float, float]:
    """CPU microseconds per request, and requests per second."""
    grpc = real and row.encoding == "grpc"
    url = f"{server.grpc}{GRPC_INFER}" if grpc else f"{server.http}/v2/models/{row.model}/infer"
    command = ["h2load", f"-c{row.connections}", f"-D{seconds}", f"-d{body}", *(f"-H{h}" for h in headers)]
    counted = server.stats(row.model)["inference_stats"]["success"]["count"] if real else 0
    before = cpu_seconds(server)
    argv = [*command, *([] if grpc else ["--h1"]), f"http://127.0.0.1:{url}"]
    report = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=seconds + 30).stdout
    cpu = cpu_seconds(server) - before
    done, bad = (int(re.findall(rf"(\d+) {word}", report)[0]) for word in ("succeeded", "failed"))
    if real:  # a gRPC error is an HTTP 200, so the server's own count must agree
        bad += max(0, done - (server.stats(row.model)["inference_stats"]["success"]["count"] - counted))
    if bad or not done:
        raise RuntimeError(f"{row.name}: {bad} of {done} requests failed")
    return cpu / done * 1e6, done / seconds


def measure(row: Row, args: argparse.Namespace, scratch: Path) -> float:
    repository, body = scratch / row.name, scratch / "body"
    for model in {row.model, "simple"}:
        shutil.copytree(MODELS / model, repository / model)
    data, headers = encode(row)
    body.write_bytes(data)
    (scratch / "yardstick.cjs").write_text(YARDSTICK)
    peer_command = args.triton or f"node {scratch}/yardstick.cjs {row.reply_bytes}"
    scale = 1.0 if args.triton else row.triton_over_yardstick
    with ExitStack() as stack:
        ours = stack.enter_context(Server(args.server, repository))
        peer = stack.enter_context(Server(peer_command, repository))
        turns = [
            (load(ours, row, body, headers, 2, True), load(peer, row, body, headers, 2, bool(args.triton)))
            for _ in range(args.turns + 1)
        ][1:]  # the first turn warms up
    ratios = sorted(theirs[0] * scale / mine[0] for mine, theirs in turns)
    cost, rate = (statistics.median(mine[i] for mine, _ in turns) for i in (0, 1))
    ratio = statistics.median(ratios)
    spread = f"{ratios[0]:.3f}-{ratios[-1]:.3f}"
    print(f"{row.name:13} {cost:8.0f} us {rate:7.0f}/s  {ratio:.3f}x ({spread})  target {row.target}x")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="command that takes tritonserver's flags")
    parser.add_argument("--triton", help="command for a tritonserver with the onnxruntime and identity backends")
    parser.add_argument("--rows", default="", help="regular expression for the rows to run")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    chosen = [row for row in rows() if re.search(args.rows, row.name)]
    if not chosen:
        parser.error(f"no row matches {args.rows!r}")
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [measure(row, args, Path(scratch)) for row in chosen]
    against = "Triton" if args.triton else "estimated Triton"
    print(
        f"CPU advantage over {against}: " + ", ".join(f"{r.name} {x:.1f}x" for r, x in zip(chosen, ratios, strict=True))
    )
    return 0 if all(x >= row.target for row, x in zip(chosen, ratios, strict=True)) else 1


if __name__ == "__main__":
    sys.exit(main())
