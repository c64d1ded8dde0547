"""Runs each workload in a fresh process, and prints what was foreseen beside what happened."""

import json
from statistics import median, quantiles

from benchmarks.bench import Bench
from benchmarks.tables import header, row


def spread(values: list[float]) -> str:
    return f"{median(values):.3f} ({min(values):.3f}-{max(values):.3f})" if values else "none"


def prediction(bench: Bench) -> None:
    from benchmarks.workloads import workloads  # Imports torch, which most parts do not need.

    header(
        "model", "predict / peak", "no answer", "planned", "traced", "arena / bound",
        "opening a run / request",
    )  # fmt: skip
    estimates: list[float] = []
    for name in bench.chosen(workloads(bench.zoo)):
        task = ("benchmarks.prediction", bench.zoo, name, bench.seed)
        result = json.loads(bench.python(*task, KINETO_LOG_LEVEL="6"))  # The profiler says nothing.
        answers = [ratio for ratio in result["estimates"] if ratio is not None]
        estimates += answers
        row(
            name,
            spread(answers),
            len(result["estimates"]) - len(answers),
            f"{result['planned']:.2%}",
            f"{result['traced']:.0%}",
            spread(result["arenas"]),
            f"{median(result['opening']):.2%}",
        )
    twentieths = quantiles(estimates, n=20, method="inclusive")
    print(
        f"\npredict / peak over {len(estimates)} requests: least {min(estimates):.3f},",
        f"5% {twentieths[0]:.3f}, median {twentieths[9]:.3f}, 95% {twentieths[18]:.3f},",
        f"most {max(estimates):.3f}.",
    )
