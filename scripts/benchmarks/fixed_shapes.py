"""The zoo with one input for each model: its speed, and how much of it is planned."""

import json
import math
import sys
from statistics import geometric_mean, stdev
from typing import Any

from benchmarks.bench import Bench, peers_of
from benchmarks.tables import header, interval, megabytes, row

# The strongest tuning of each malloc, and the plain tcmalloc that most people would try.
ZOO_ARMS = "tcmalloc,tcmalloc-huge,jemalloc-huge,mimalloc-huge,glibc-huge,memplan+tcmalloc"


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
        "model", "p50 ms", "memplan / default", "fastest peer", "memplan / it",
        "on tcmalloc / it", "peak RSS, MB: memplan", "that peer", "findings", "outputs",
    )  # fmt: skip
    alone: dict[str, list[float]] = {}
    on_tcmalloc: dict[str, list[float]] = {}
    for model in bench.chosen(bench.models):
        arms = bench.compare(*bench.sample(model), "--warm-up", 4, "--against", ZOO_ARMS)
        own, on_top = arms["memplan"], arms["memplan+tcmalloc"]
        fastest = max(peers_of(arms)[1:], key=latency_of)
        for name, arm in [
            *((arm["name"], arm) for arm in peers_of(arms)),
            ("the fastest", fastest),
        ]:
            alone.setdefault(name, []).append(latency_of(arm))
            on_tcmalloc.setdefault(name, []).append(latency_of(arm) / latency_of(on_top))
        notes = json.loads(bench.results.read_text())["notes"]
        row(
            model,
            f"{own['p50_seconds'] * 1000:.2f}",
            interval(own["against_default"]["latency"]),
            fastest["name"],
            *(interval(arm["against_fastest_peer"]["latency"]) for arm in (own, on_top)),
            *(megabytes(arm["peak_rss_bytes"]) for arm in (own, fastest)),
            sum(" a request" in note or "Set " in note for note in notes),
            ", ".join({arm["outputs"] for arm in arms.values()}),
        )
    header("latency over", "models", "memplan", "memplan on tcmalloc")
    for name, ratios in alone.items():
        if len(ratios) > 1:
            row(name, len(ratios), mean_over_models(ratios), mean_over_models(on_tcmalloc[name]))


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
