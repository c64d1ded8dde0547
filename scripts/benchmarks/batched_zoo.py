"""The zoo at several batch sizes, on one intra-op thread and on all, beside the tuned mallocs."""

import os
from pathlib import Path
from typing import Any

from benchmarks.bench import Arms, Bench, peers_of
from benchmarks.fixed_shapes import ZOO_ARMS, latency_of, mean_over_models
from benchmarks.tables import header, megabytes, row

CORES = len(os.sched_getaffinity(0))
SETTINGS = {
    f"{batch}-{name}": (batch, threads)
    for name, threads in (("all", CORES), ("one", 1))
    for batch in (1, 8, 32)
}
# For each input of a model whose batch is not first in all of them.
BATCH_DIMENSIONS = {"lstm": (1,), "gpt2_step": (0, 2)}


def save_batch(bench: Bench, model: str, rows: int) -> Path:
    """A request of copies of the sample's first row."""
    import torch  # Most parts do not need it.

    def repeated(value: Any, dimension: int) -> Any:
        if isinstance(value, list):
            return [value[0].clone() for _ in range(rows)]
        return torch.cat([value.narrow(dimension, 0, 1)] * rows, dimension)

    sample = torch.load(bench.zoo / f"{model}.inputs.pt")
    dimensions = BATCH_DIMENSIONS.get(model, (0,) * len(sample))
    path = bench.results.with_name("batch.pt")
    torch.save(tuple(map(repeated, sample, dimensions)), path)
    return path


def measure(bench: Bench, model: str, batch: int, threads: int) -> Arms:
    request = (bench.zoo / f"{model}.pt", "--inputs", save_batch(bench, model, batch))
    rounds = max(bench.rounds // (2 if batch == 1 else 5), 2)
    method = ("--warm-up", 4, "--against", ZOO_ARMS)
    return bench.compare(*request, *method, threads=threads, rounds=rounds)


def print_means(setting: str, results: list[Arms]) -> None:
    header(f"{setting}: over", "latency: memplan", "memplan on tcmalloc", "growth: memplan")
    for name in (arm["name"] for arm in peers_of(results[0])):
        shared = [arms for arms in results if name in arms]
        row(
            name,
            mean_over_models([latency_of(arms[name]) for arms in shared]),
            mean_over_models(
                [latency_of(arms[name]) / latency_of(arms["memplan+tcmalloc"]) for arms in shared]
            ),
            mean_over_models(
                [
                    arms["memplan"]["peak_rss_bytes"] / arms[name]["peak_rss_bytes"]
                    for arms in shared
                ]
            ),
        )


def batched(bench: Bench) -> None:
    """--only takes models, and settings such as 8-all: the batch, and the intra-op threads.

    Batches above 1 get a fifth of --rounds, in one process an arm, since each request takes long.
    Each peer has a row of means, as choosing the fastest for each model would favour the luckiest.
    """
    chosen = bench.chosen([*SETTINGS, *bench.models])
    models = [name for name in bench.models if name in chosen] or bench.models
    for setting in [name for name in SETTINGS if name in chosen] or SETTINGS:
        header(
            setting, "p50 ms", "memplan / default", "fastest peer", "memplan / it",
            "peak RSS, MB: memplan", "that peer", "default", "outputs",
        )  # fmt: skip
        results = []
        for model in models:
            results.append(arms := measure(bench, model, *SETTINGS[setting]))
            fastest = max(peers_of(arms)[1:], key=latency_of)
            row(
                model,
                f"{arms['memplan']['p50_seconds'] * 1000:.1f}",
                f"{latency_of(arms['default']):.2f}",
                fastest["name"],
                f"{latency_of(fastest):.2f}",
                *(
                    megabytes(arm["peak_rss_bytes"])
                    for arm in (arms["memplan"], fastest, arms["default"])
                ),
                ", ".join({arm["outputs"] for arm in arms.values()}),
            )
        if len(results) > 1:
            print_means(setting, results)
