"""The cost of an allocation and its free, with no compute."""

import json
import os
import subprocess
from pathlib import Path
from statistics import median, quantiles

from benchmarks.bench import Bench
from benchmarks.tables import header, interval, row

MALLOC_LIBRARIES = ("libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2")


def call_costs(bench: Bench, trace: Path, malloc: str) -> dict[str, list[float]]:
    """Each benchmark's repetitions, or nothing if the malloc is missing.

    A value is the nanoseconds for an allocation and its free, or for outside_a_run a ratio.
    """
    preloaded = os.environ | {"LD_PRELOAD": malloc}
    version = [str(bench.programs / "memplan"), "--version"]
    if subprocess.run(version, env=preloaded, capture_output=True).stderr:
        return {}
    flags = ("format=json", "min_time=0.04s", f"repetitions={bench.rounds}")
    command = [str(bench.programs / "replay_benchmark"), str(trace)]
    command += [f"--benchmark_{flag}" for flag in (*flags, "enable_random_interleaving")]
    costs: dict[str, list[float]] = {}
    for run in json.loads(subprocess.check_output(command, env=preloaded))["benchmarks"]:
        if run["run_type"] == "iteration":
            costs.setdefault(run["name"], []).append(
                run["cpu_time"] / run["allocations"]
                if "allocations" in run
                else run["forwarded_seconds"] / run["direct_seconds"]
            )
    return costs


def with_quartiles(ratios: list[float]) -> str:
    low, middle, high = quantiles(ratios)
    return interval({"ratio": middle, "low": low, "high": high})


def calls(bench: Bench) -> None:
    trace = bench.results.with_name("benchmark_trace.json")
    words = (bench.programs / "memplan", "trace", *bench.sample("mobilenet_v2"), "-o", trace)
    subprocess.run([*map(str, words), "--threads=1"], check=True)
    header(
        "malloc", "threads", "LibTorch, ns", "replay, ns", "replay / LibTorch",
        "outside a run / LibTorch",
    )  # fmt: skip
    for malloc in MALLOC_LIBRARIES:
        costs = call_costs(bench, trace, malloc)
        if not costs:
            row(malloc, "missing")
            continue
        for threads in (1, 2, 32, 64):
            plain, outside, replay = (
                costs[f"{name}/threads:{threads}"]
                for name in ("libtorch", "outside_a_run", "replay")
            )
            times = f"{median(plain):.0f}", f"{median(replay):.0f}"
            ratios = [cost / median(plain) for cost in replay], outside
            row(malloc.split(".")[0], threads, *times, *map(with_quartiles, ratios))
