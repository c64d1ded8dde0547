"""Measure memplan beside its peers, and print the tables of docs/benchmarks.md.

Run it through scripts/benchmark, on a machine that is doing nothing else.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median, quantiles, stdev
from typing import Any

Arms = dict[str, Any]
MALLOCS = "jemalloc,tcmalloc,mimalloc"
MALLOC_LIBRARIES = ("libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2")
CROWD_MODELS = (
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "squeezenet1_1",
)


class Bench:
    def __init__(self, build: Path, zoo: Path, rounds: int) -> None:
        self.programs, self.zoo, self.rounds = build / "bin", zoo, rounds
        self.results = build / "benchmark.json"
        self.models = sorted(path.name.split(".")[0] for path in zoo.glob("*.inputs.pt"))

    def memplan(self, *arguments: object) -> None:
        words = [str(word) for word in (self.programs / "memplan", *arguments)]
        result = subprocess.run(words, capture_output=True, text=True)
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip())

    def sample(self, model: str) -> tuple[object, ...]:
        return self.zoo / f"{model}.pt", "--inputs", self.zoo / f"{model}.inputs.pt"

    def compare(self, *arguments: object, threads: int = 1, rounds: int = 0) -> Arms:
        method = ("--threads", threads, "--rounds", rounds or self.rounds, "--json", self.results)
        self.memplan("compare", *arguments, *method)
        arms = json.loads(self.results.read_text())["arms"]
        return {arm["name"]: arm for arm in arms if arm["status"] == "ok"}


def row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def interval(ratio: dict[str, float], digits: int = 2) -> str:
    middle, low, high = (f"{ratio[key]:.{digits}f}" for key in ("ratio", "low", "high"))
    return f"{middle} ({low}-{high})"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"


def peers_of(arms: Arms) -> list[Any]:
    return [arm for name, arm in arms.items() if "memplan" not in name and name != "default-again"]


def latency_of(arm: Any) -> float:
    """memplan's latency over this arm's."""
    return float(arm["memplan_against"]["latency"]["ratio"])


def mean_over_models(ratios: list[float]) -> str:
    """The geometric mean, with two standard errors over the models."""
    mean = geometric_mean(ratios)
    margin = math.exp(2 * stdev(map(math.log, ratios)) / math.sqrt(len(ratios)))
    return interval({"ratio": mean, "low": mean / margin, "high": mean * margin}, digits=3)


def zoo(bench: Bench) -> None:
    header(
        "model", "p50 ms", "latency / default", "fastest peer", "latency / that peer",
        "on tcmalloc / that peer", "steady RSS, MB", "least of peers within 5%",
    )  # fmt: skip
    alone: dict[str, list[float]] = {}
    on_tcmalloc: dict[str, list[float]] = {}
    ties = 0
    for model in bench.models:
        method = ("--warm-up", 6, "--against", "all,default,memplan+tcmalloc")
        arms = bench.compare(*bench.sample(model), *method)
        for arm in peers_of(arms):
            alone.setdefault(arm["name"], []).append(latency_of(arm))
            ratio = latency_of(arm) / latency_of(arms["memplan+tcmalloc"])
            on_tcmalloc.setdefault(arm["name"], []).append(ratio)
        ties += arms["default-again"]["against_default"]["latency"]["verdict"] == "tie"
        fastest = max(peers_of(arms), key=latency_of)
        close = [arm for arm in peers_of(arms) if latency_of(arm) >= 1 / 1.05]
        least = min(close, key=lambda arm: arm["steady_rss_bytes"], default=None)
        row(
            model,
            f"{arms['memplan']['p50_seconds'] * 1000:.2f}",
            interval(arms["default"]["memplan_against"]["latency"]),
            fastest["name"],
            interval(fastest["memplan_against"]["latency"]),
            f"{on_tcmalloc[fastest['name']][-1]:.2f}",
            megabytes(arms["memplan"]["steady_rss_bytes"]),
            f"{megabytes(least['steady_rss_bytes'])} {least['name']}" if least else "none",
        )
    header("latency over", "models", "memplan", "memplan on tcmalloc")
    for name, ratios in alone.items():
        row(name, len(ratios), mean_over_models(ratios), mean_over_models(on_tcmalloc[name]))
    print(f"\nThe default ties with itself on {ties} of {len(bench.models)} models.")


def coverage(bench: Bench) -> None:
    header("model", "ways that run", "outputs", "least planned", "most faults a request")
    for model in bench.models:
        results = []
        for optimize in ("none", "freeze", "inference"):
            for threads in (1, 2):
                method = ("--optimize", optimize, "--warm-up", 5, "--round-seconds", 0.02)
                try:
                    arms = bench.compare(*bench.sample(model), *method, threads=threads, rounds=2)
                    results.append(arms["memplan"])
                except RuntimeError as error:
                    print(model, optimize, error, file=sys.stderr)
        row(
            model,
            len(results),
            ", ".join({arm["outputs"] for arm in results}),
            f"{min(arm['memplan']['planned_share'] for arm in results):.2%}",
            f"{max(arm['faults_per_request'] for arm in results):.1f}",
        )


def shapes(bench: Bench) -> None:
    header(
        "model", "workers", "peak RSS, MB", "of which pool", "least of peers", "tcmalloc",
        "fastest peer", "throughput / that peer", "planned", "borrowed", "outputs",
    )  # fmt: skip
    image = "1..3,3,96..416,96..416"
    for model, spec in (
        ("mobilenet_v2", image),
        ("resnet18", image),
        ("bert", "int64:1..4,8..256"),
    ):
        for workers in (2, 8):
            traffic = ("--input", spec, "--workers", workers, "--against", MALLOCS)
            arms = bench.compare(
                bench.zoo / f"{model}.pt", *traffic, rounds=max(2, bench.rounds // workers)
            )
            own = arms["memplan"]
            least = min(peers_of(arms), key=lambda arm: arm["peak_rss_bytes"])
            fastest = min(
                peers_of(arms), key=lambda arm: arm["memplan_against"]["throughput"]["ratio"]
            )
            row(
                model,
                workers,
                megabytes(own["peak_rss_bytes"]),
                megabytes(own["memplan"]["stats"]["pool_peak_bytes"]),
                f"{megabytes(least['peak_rss_bytes'])} {least['name']}",
                megabytes(arms["tcmalloc"]["peak_rss_bytes"]),
                fastest["name"],
                interval(fastest["memplan_against"]["throughput"]),
                f"{own['memplan']['planned_share']:.1%}",
                f"{own['memplan']['borrowed_share']:.1%}",
                own["outputs"],
            )


def crowd(bench: Bench) -> None:
    header(
        "model", "workers", "throughput / jemalloc", "/ tcmalloc", "p99 ms", "jemalloc", "tcmalloc"
    )
    for model in CROWD_MODELS:
        for workers in (32, 64):
            traffic = ("--input", "1,3,128,128", "--workers", workers, "--warm-up", 2 * workers)
            arms = bench.compare(
                bench.zoo / f"{model}.pt",
                *traffic,
                "--against=jemalloc,tcmalloc",
                rounds=max(2, 12 * bench.rounds // workers),
            )
            peers = [arms["jemalloc"], arms["tcmalloc"]]
            row(
                model,
                workers,
                *(interval(arm["memplan_against"]["throughput"]) for arm in peers),
                *(f"{arm['p99_seconds'] * 1000:.0f}" for arm in [arms["memplan"], *peers]),
            )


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
    bench.memplan("trace", *bench.sample("mobilenet_v2"), "--threads", 1, "-o", trace)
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


def soak(bench: Bench) -> None:
    print(flush=True)
    subprocess.run([bench.programs / "soak"], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


def ops(bench: Bench) -> None:
    print(flush=True)
    model, _, inputs = bench.sample("dlrm")
    command = [str(bench.programs / "ops_benchmark"), str(model), str(inputs)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part for part in (zoo, calls, crowd, shapes, coverage, ops, soak)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--zoo", type=Path, required=True, help="what export_zoo.py wrote")
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_intermixed_args()
    bench = Bench(arguments.build, arguments.zoo, arguments.rounds)
    for name in arguments.parts or PARTS:
        PARTS[name](bench)


if __name__ == "__main__":
    main()
