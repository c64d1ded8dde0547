"""Measure memplan beside its peers, and print the tables of docs/benchmarks.md.

Run it through scripts/benchmark, on a machine that is doing nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

Arms = dict[str, Any]
MALLOCS = "jemalloc,tcmalloc,mimalloc"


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


def interval(ratio: dict[str, float]) -> str:
    return f"{ratio['ratio']:.2f} ({ratio['low']:.2f}-{ratio['high']:.2f})"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f}"


def peers_of(arms: Arms) -> list[Any]:
    return [arm for name, arm in arms.items() if name != "memplan"]


def latency_of(arm: Any) -> float:
    """memplan's latency over this arm's."""
    return float(arm["memplan_against"]["latency"]["ratio"])


def zoo(bench: Bench) -> None:
    header(
        "model", "p50 ms", "latency / default", "fastest peer", "latency / that peer",
        "steady RSS, MB", "least of peers within 5%",
    )  # fmt: skip
    ratios: dict[str, list[float]] = {}
    for model in bench.models:
        arms = bench.compare(*bench.sample(model), "--against", "all")
        fastest = max(peers_of(arms), key=latency_of)
        close = [arm for arm in peers_of(arms) if latency_of(arm) >= 1 / 1.05]
        least = min(close, key=lambda arm: arm["steady_rss_bytes"], default=None)
        row(
            model,
            f"{arms['memplan']['p50_seconds'] * 1000:.2f}",
            interval(arms["default"]["memplan_against"]["latency"]),
            fastest["name"],
            interval(fastest["memplan_against"]["latency"]),
            megabytes(arms["memplan"]["steady_rss_bytes"]),
            f"{megabytes(least['steady_rss_bytes'])} {least['name']}" if least else "none",
        )
        for arm in peers_of(arms):
            ratios.setdefault(arm["name"], []).append(latency_of(arm))
    header("geometric mean", *ratios)
    row("memplan's latency / the arm's", *(f"{geometric_mean(r):.3f}" for r in ratios.values()))
    row("models", *(len(r) for r in ratios.values()))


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
    for model in (
        "resnet18",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "efficientnet_b0",
        "squeezenet1_1",
    ):
        for workers in (32, 64):
            traffic = (
                "--input",
                "1,3,128,128",
                "--workers",
                workers,
                "--against",
                "jemalloc,tcmalloc",
            )
            arms = bench.compare(
                bench.zoo / f"{model}.pt", *traffic, rounds=max(2, bench.rounds // 5)
            )
            peers = [arms["jemalloc"], arms["tcmalloc"]]
            row(
                model,
                workers,
                *(interval(arm["memplan_against"]["throughput"]) for arm in peers),
                *(f"{arm['p99_seconds'] * 1000:.0f}" for arm in [arms["memplan"], *peers]),
            )


def calls(bench: Bench) -> None:
    trace = bench.results.with_name("benchmark_trace.json")
    bench.memplan("trace", *bench.sample("mobilenet_v2"), "--threads", 1, "-o", trace)
    header(
        "malloc",
        "threads",
        "LibTorch, ns",
        "outside a run / LibTorch",
        "replay, ns",
        "replay / LibTorch",
    )
    for library in (
        "libc.so.6",
        "libjemalloc.so.2",
        "libtcmalloc_minimal.so.4",
        "libmimalloc.so.2",
    ):
        preloaded = os.environ | {"LD_PRELOAD": library}
        if subprocess.run(
            [bench.programs / "memplan", "--version"], env=preloaded, capture_output=True
        ).stderr:
            row(library, "missing")
            continue
        flags = ("format=json", "min_time=0.06s", "repetitions=9", "enable_random_interleaving")
        output = subprocess.check_output(
            [
                bench.programs / "replay_benchmark",
                trace,
                *(f"--benchmark_{flag}" for flag in flags),
            ],
            env=preloaded,
        )
        runs = [run for run in json.loads(output)["benchmarks"] if run["run_type"] == "iteration"]
        for threads in (1, 2, 32, 64):
            plain, outside, replay = (
                nanoseconds(runs, f"{name}/threads:{threads}")
                for name in ("libtorch", "outside_a_run", "replay")
            )
            ratios = f"{outside / plain:.2f}", f"{replay:.0f}", f"{replay / plain:.2f}"
            row(library.split(".")[0], threads, f"{plain:.0f}", *ratios)


def nanoseconds(runs: Iterable[Any], name: str) -> float:
    return float(
        median(run["cpu_time"] / run["allocations"] for run in runs if run["name"] == name)
    )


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
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_intermixed_args()
    bench = Bench(arguments.build, arguments.zoo, arguments.rounds)
    for name in arguments.parts or PARTS:
        PARTS[name](bench)


if __name__ == "__main__":
    main()
