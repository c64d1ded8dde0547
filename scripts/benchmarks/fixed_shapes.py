"""The zoo with one input for each model: its speed, and how much of it is planned."""

import math
import sys
from statistics import geometric_mean, stdev
from typing import Any

from benchmarks.bench import Bench, peers_of
from benchmarks.tables import header, interval, megabytes, row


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
