"""Serves one load from a cold start in this process, and prints the figures as JSON."""

import argparse
import json
import os
import random
import time
from pathlib import Path
from statistics import quantiles
from typing import Any

import torch

from benchmarks.costs.service import status_bytes
from benchmarks.limit.clients import CLIENTS, after_a_refusal, send_all
from benchmarks.limit.turns import Turns
from benchmarks.requests.loads import LOADS, Load, Streaming


def reset_peak() -> int:
    """Returns what the process holds now."""
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("RssAnon")


def peak() -> int:
    return status_bytes("VmHWM") - status_bytes("RssFile")


def measure_largest(load: Load) -> dict[str, int]:
    """The smallest request goes first, so that what only a first request costs is left out."""
    idle = status_bytes("RssAnon")
    load.serve(load.sizes[0])
    before = reset_peak()
    load.serve(load.sizes[-1])
    return {"idle": idle, "largest": peak() - before}


def serve(load: Load, seed: int, turns: int, limit: int) -> dict[str, Any]:
    semaphore, first_tokens = Turns(turns), []

    def request(size: int) -> int:
        start = time.perf_counter()
        with semaphore.take():
            digest = load.serve(size)
        if isinstance(load, Streaming):
            first_tokens.append(load.first_token.time - start)
        return digest

    idle = reset_peak()
    figures = send_all(request, random.Random(seed).sample(load.sizes, len(load.sizes)))
    figures["growth"] = peak() - idle
    if first_tokens:
        cuts = quantiles(first_tokens, n=100, method="inclusive")
        figures |= {"first_token": cuts[49], "first_token_p99": cuts[-1]}
    if limit:
        figures["after_refusal"] = after_a_refusal(load.serve, load.impossible, load.sizes[0])
    return figures | {"idle": idle, "peak": peak(), "limit": limit}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.requests", description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("load", choices=LOADS)
    parser.add_argument("--largest", action="store_true", help="only measure the largest request")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--turns", type=int, default=CLIENTS, help="the size of a semaphore")
    parser.add_argument("--room", type=int, help="enable memplan, with this many bytes to grow by")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    load = LOADS[arguments.load](arguments.zoo)
    if arguments.largest:
        print(json.dumps(measure_largest(load)))
        return
    limit = int(os.environ.get("MEMPLAN_MEMORY_LIMIT", 0))  # From memplan exec.
    if arguments.room:
        import memplan  # The peers never load it.

        limit = status_bytes("RssAnon") + arguments.room
        for model in load.models:
            memplan.enable(model, memory_limit=limit)
        memory = memplan.memory_of(load.models[0])
        assert memory is not None
        load.request = memory.request
    print(json.dumps(serve(load, arguments.seed, arguments.turns, limit)))


if __name__ == "__main__":
    main()
