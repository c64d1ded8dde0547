"""Measures one workload in this process, and prints the figures as JSON."""

import json
import math
import random
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import memplan
import torch

from benchmarks.prediction import truth
from benchmarks.workloads import Ranges, Workload, workloads

SMALL_SHAPES = 12
LARGE_SHAPES = 16
MOST_GROWTH = 10
WARM_UP_REQUESTS = 200  # As in memplan compare.
MEASURED_REQUESTS = 100
PROFILED_REQUESTS = 30
STREAM_GROWTH = 3

Point = tuple[int, ...]


def new_points(ranges: Ranges, seen: set[Point], fewest: float, most: float) -> Iterator[Point]:
    """Each is new, and the product of its dimensions lies between the two."""
    while True:
        point = tuple(
            int(math.exp(random.uniform(math.log(low), math.log(high + 1)))) for low, high in ranges
        )
        if fewest < math.prod(point) <= most and point not in seen:
            seen.add(point)
            yield point


def serve(work: Workload, memory: Any, point: Point) -> dict[str, float]:
    inputs = work.inputs(*point)
    before = memory.stats().pool_used_bytes
    start = time.perf_counter()
    with memory.run(*inputs):
        opened = time.perf_counter()
        arena = memory.stats().pool_used_bytes - before
        called = time.perf_counter()
        output = work.model(*inputs)
        seconds = time.perf_counter() - called
    del output
    memory.wait_for_plans()
    return {"arena": arena, "opening": opened - start, "seconds": seconds}


def estimate_over_truth(work: Workload, memory: Any, point: Point) -> float | None:
    with torch.device("meta"):
        estimate: int | None = memory.predict(*work.inputs(*point))
    return estimate and estimate / truth.measure(work.model, work.inputs(*point)).peak


def measure(work: Workload) -> dict[str, Any]:
    memory = memplan.ModelMemory()
    seen: set[Point] = set()
    for point in islice(new_points(work.small, seen, 0, math.inf), SMALL_SHAPES):
        serve(work, memory, point)
    largest = max(map(math.prod, seen))
    wide = tuple((low, most) for (low, _), most in zip(work.small, work.most, strict=True))
    large = islice(new_points(wide, seen, largest, MOST_GROWTH * largest), LARGE_SHAPES)
    estimates = [estimate_over_truth(work, memory, point) for point in large]

    stream = new_points(wide, seen, 0, STREAM_GROWTH * largest)
    for point in islice(stream, WARM_UP_REQUESTS):
        serve(work, memory, point)
    warm = memory.stats()
    runs = {point: serve(work, memory, point) for point in islice(stream, MEASURED_REQUESTS)}
    end = memory.stats()
    planned = end.planned_bytes - warm.planned_bytes
    return {
        "estimates": estimates,
        "planned": planned / (planned + end.unplanned_bytes - warm.unplanned_bytes),
        "traced": (end.runs_traced - warm.runs_traced) / MEASURED_REQUESTS,
        "arenas": [
            run["arena"] / truth.measure(work.model, work.inputs(*point)).bound
            for point, run in islice(runs.items(), PROFILED_REQUESTS)
        ],
        "opening": [run["opening"] / run["seconds"] for run in runs.values()],
    }


if __name__ == "__main__":
    zoo, name, seed = sys.argv[1:]
    random.seed(int(seed))
    torch.manual_seed(int(seed))
    with torch.no_grad():
        print(json.dumps(measure(workloads(Path(zoo))[name]())))
