"""Serves one load from a cold start in this process, and prints the figures as JSON."""

import json
import math
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from typing import Any

import torch

from benchmarks.costs.service import status_bytes
from benchmarks.limit.loads import LOADS, requests_of
from benchmarks.limit.turns import Turns
from benchmarks.prediction import truth


def serve(zoo: Path, load: str, seed: int, clients: int, turns: int, room: int) -> dict[str, Any]:
    """With no clients, it measures the largest request. With room, memplan sets a limit."""
    sources, _ = LOADS[load]
    models = [torch.jit.load(zoo / source.file) for source in sources]
    torch.manual_seed(0)
    values = [source.values() for source in sources]
    requests = [
        (index, values[index][: math.prod(shape)].view(shape))
        for index, shape in requests_of(load, seed)
    ]
    if clients == 0:
        largest = dict(sorted(requests, key=lambda request: request[1].numel()))
        with torch.no_grad():
            peaks = [truth.measure(models[index], (x,)).peak for index, x in largest.items()]
        return {"largest": max(peaks)}
    if room:
        import memplan  # The peers never load it.

        limit = status_bytes("RssAnon") + room
        options: dict[str, Any] = {"memory_limit": limit, "max_concurrent_runs": "auto"}
        models = [memplan.enable(model, **options) for model in models]
    semaphore = Turns(turns or clients)

    def request(task: tuple[int, torch.Tensor]) -> tuple[float, int]:
        start = time.perf_counter()
        with semaphore.take(), torch.no_grad():
            output = models[task[0]](task[1])
        return time.perf_counter() - start, zlib.crc32(output.contiguous().numpy().data)

    Path("/proc/self/clear_refs").write_text("5")
    idle, start = status_bytes("RssAnon"), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        seconds, digests = zip(*pool.map(request, requests), strict=True)
    peak = status_bytes("VmHWM") - status_bytes("RssFile")
    return {
        "throughput": len(requests) / (time.perf_counter() - start),
        "p99": quantiles(seconds, n=100, method="inclusive")[-1],
        "growth": peak - idle,
        "headroom": limit - peak if room else None,
        "limit": limit if room else None,
        "digest": sum(digests),
        "spilled": room and getattr(memplan.memory_of(models[0]).stats(), "spilled_tensors", 0),  # type: ignore[union-attr]
    }


if __name__ == "__main__":
    print(json.dumps(serve(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))))
