#!/usr/bin/env python3
"""Serving overhead: server CPU time per request on models that do almost nothing. Needs h2load and nghttp.

The server and a peer take turns, and the figure is the median of the peer's cost over the server's.
The peer is a real Triton (--triton), or else an estimate of it: a bare node:http server that moves
the same bytes, measured in the same run and scaled by the ratio that Triton 2.70.0 had to it.
h2load discards its replies, so halfway through each turn the same request is sent once more, and its answer is checked.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from harness import MODELS, Reply, Server
from wire import GRPC_INFER, Tensor, decode, encode, read_fields

VOCABULARY = 30522
YARDSTICK = """
const reply = Buffer.alloc(Number(process.argv[2]), 32);
const port = Number(process.argv.find((a) => a.startsWith('--http-port=')).slice(12));
require('node:http').createServer((request, response) => {
  const chunks = [];
  request.on('data', (c) => chunks.push(c)).on('end', () => { Buffer.concat(chunks); response.end(reply); });
}).listen(port, '127.0.0.1');
"""


class Row(NamedTuple):
    name: str
    model: str
    inputs: list[Tensor]
    answer: dict[str, bytes]  # the right bytes of each output
    encoding: str  # json, binary or grpc
    connections: int
    reply_bytes: int  # of Triton's reply
    triton_over_yardstick: float  # a CPU-only release build against Node 20, on two cores
    target: float


class Request(NamedTuple):
    body: bytes
    file: Path  # holds the body, for h2load and nghttp
    headers: dict[str, str]


class Cost(NamedTuple):
    cpu_microseconds: float  # for each request
    rate: float  # requests a second


def ner_logits(ids: list[int]) -> bytes:
    """The `ner` model answers with each token's row of its table, which is read here from the ONNX file."""
    [graph] = read_fields((MODELS / "ner/1/model.onnx").read_bytes(), 7)
    [table] = [read_fields(x, 9)[0] for x in read_fields(graph, 5) if read_fields(x, 8) == [b"emb"]]
    size = len(table) // VOCABULARY
    return b"".join(table[token * size : (token + 1) * size] for token in ids)


def rows() -> list[Row]:
    rng = random.Random(1)

    def image(height: int, width: int) -> tuple[list[Tensor], dict[str, bytes]]:
        values = [rng.getrandbits(24) / 2**24 for _ in range(3 * height * width)]
        tensor = Tensor("INPUT0", "FP32", [3, height, width], values)
        return [tensor], {"OUTPUT0": tensor.raw()}

    def pair(prefix: str, first: range | list[int], second: range | list[int]) -> list[Tensor]:
        return [Tensor(f"{prefix}{n}", "INT32", [1, 16], list(values)) for n, values in enumerate([first, second])]

    simple = pair("INPUT", range(16), [1] * 16)
    # `simple` gives a + b and a - b. The ensemble runs it twice, which gives 2a and 2b.
    once = {x.name: x.raw() for x in pair("OUTPUT", range(1, 17), range(-1, 15))}
    twice = {x.name: x.raw() for x in pair("OUTPUT", range(0, 32, 2), [2] * 16)}
    ids = [rng.randrange(VOCABULARY) for _ in range(256)]
    ner = [Tensor("input_ids", "INT64", [1, 256], ids), Tensor("attention_mask", "INT64", [1, 256], [1] * 256)]
    return [
        Row("small-json", "simple_dyn", simple, once, "json", 64, 260, 3.3, 4.0),
        Row("small-grpc", "simple_dyn", simple, once, "grpc", 64, 260, 3.4, 3.5),
        Row("ensemble", "ensemble", simple, twice, "json", 64, 391, 8.0, 6.0),
        Row("ner-json", "ner", ner, {"logits": ner_logits(ids)}, "json", 16, 152221, 31.0, 9.0),
        Row("image-json", "identity_image", *image(224, 224), "json", 8, 2901009, 21.0, 6.0),
        Row("image-binary", "identity_image", *image(224, 224), "binary", 8, 602371, 3.4, 4.0),
        Row("frame-binary", "identity_image", *image(540, 960), "binary", 8, 6221060, 1.7, 3.0),
    ]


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


def load(server: Server, row: Row, request: Request, seconds: float, real: bool) -> Cost:
    """Runs one turn. It fails if a request does, or if a real server's sampled answer is wrong."""
    grpc = real and row.encoding == "grpc"
    port, path = (server.grpc, GRPC_INFER) if grpc else (server.http, f"/v2/models/{row.model}/infer")
    headers = [f"-H{name}: {value}" for name, value in request.headers.items()]
    target = [f"-d{request.file}", *headers, f"http://127.0.0.1:{port}{path}"]

    def send_one() -> Reply:
        if not grpc:
            return server.request("POST", path, request.body, request.headers)
        return Reply(200, {}, subprocess.run(["nghttp", *target], capture_output=True, check=True, timeout=30).stdout)

    counted = server.stats(row.model)["inference_stats"]["success"]["count"] if real else 0
    before = cpu_seconds(server)
    argv = ["h2load", f"-c{row.connections}", f"-D{round(1000 * seconds)}ms", *([] if grpc else ["--h1"]), *target]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as h2load:
        time.sleep(seconds / 2)
        sample = send_one()
        report = h2load.communicate(timeout=seconds + 30)[0]
    cpu = cpu_seconds(server) - before
    done, bad = (int(re.findall(rf"(\d+) {word}", report)[0]) for word in ("succeeded", "failed"))
    if real:  # a gRPC error is an HTTP 200, so the server's own count must agree
        bad += max(0, done - (server.stats(row.model)["inference_stats"]["success"]["count"] - counted))
    if bad or not done:
        raise RuntimeError(f"{row.name}: {bad} of {done} requests failed")
    if real and decode(sample.body, sample.headers, row.encoding) != row.answer:
        raise RuntimeError(f"{row.name}: a wrong answer, which starts with {sample.body[:300]!r}")
    return Cost(cpu / (done + 1) * 1e6, done / seconds)


def measure(row: Row, args: argparse.Namespace, scratch: Path) -> list[dict[str, float]]:
    """The figures of each turn, named as in `npm run bench -- --json`."""
    repository = scratch / row.name
    for model in {row.model, "simple"}:
        shutil.copytree(MODELS / model, repository / model)
    body, headers = encode(row.model, row.inputs, row.encoding)
    request = Request(body, scratch / "body", headers)
    request.file.write_bytes(body)
    (scratch / "yardstick.cjs").write_text(YARDSTICK)
    peer_command = args.triton or f"node {scratch}/yardstick.cjs {row.reply_bytes}"
    scale = 1.0 if args.triton else row.triton_over_yardstick
    with ExitStack() as stack:
        ours = stack.enter_context(Server(args.server, repository))
        peer = stack.enter_context(Server(peer_command, repository))
        turns = [
            (load(ours, row, request, args.seconds, True), load(peer, row, request, args.seconds, bool(args.triton)))
            for _ in range(args.turns + 1)
        ][1:]  # the first turn warms up
    return [
        {
            "cpuMicrosecondsPerRow": mine.cpu_microseconds,
            "rowsPerSecond": mine.rate,
            "tritonRatio": theirs.cpu_microseconds * scale / mine.cpu_microseconds,
            "checked": 1,
        }
        for mine, theirs in turns
    ]


def show(row: Row, turns: list[dict[str, float]]) -> float:
    """Prints a row's line, and returns its median ratio."""
    cost, rate = (statistics.median(turn[key] for turn in turns) for key in ("cpuMicrosecondsPerRow", "rowsPerSecond"))
    ratios = sorted(turn["tritonRatio"] for turn in turns)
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
    parser.add_argument("--seconds", type=float, default=2, help="the length of each turn")
    parser.add_argument("--json", action="store_true", help="print every turn's figures, and judge no target")
    args = parser.parse_args()
    chosen = [row for row in rows() if re.search(args.rows, row.name)]
    if not chosen:
        parser.error(f"no row matches {args.rows!r}")
    with tempfile.TemporaryDirectory() as scratch:
        measured = ((row, measure(row, args, Path(scratch))) for row in chosen)
        if args.json:
            print(json.dumps([{"name": row.name, "target": row.target, "turns": turns} for row, turns in measured]))
            return 0
        ratios = [show(row, turns) for row, turns in measured]
    against = "Triton" if args.triton else "estimated Triton"
    print(
        f"CPU advantage over {against}: " + ", ".join(f"{r.name} {x:.1f}x" for r, x in zip(chosen, ratios, strict=True))
    )
    return 0 if all(x >= row.target for row, x in zip(chosen, ratios, strict=True)) else 1


if __name__ == "__main__":
    sys.exit(main())
