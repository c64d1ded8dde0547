"""Several workers on one model: with varying shapes, and with far more workers than cores."""

import random
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.bench import Bench, peers_of
from benchmarks.tables import header, interval, megabytes, row

MALLOCS = "jemalloc,tcmalloc,mimalloc"
CROWD_MODELS = (
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "squeezenet1_1",
)


def export_long_attention(folder: Path) -> tuple[object, ...]:
    """BERT with eager attention, and requests with lognormal lengths, as arguments of compare."""
    import torch  # Most parts do not need it.

    from benchmarks.workloads import eager_attention_bert, tokens

    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model: Any = torch.jit.trace(eager_attention_bert(), tokens(2, 16))
    model.save(folder / "model.pt")
    lengths = random.Random(0)
    arguments: list[object] = [folder / "model.pt"]
    for index in range(500):
        length = min(max(int(lengths.lognormvariate(4.8, 0.9)), 4), 1024)
        torch.save(tokens(lengths.randint(1, 2048 // length), length), folder / f"{index}.pt")
        arguments += ["--inputs", folder / f"{index}.pt"]
    return tuple(arguments)


def shapes(bench: Bench) -> None:
    header(
        "model", "workers", "peak RSS, MB", "of which pool", "least of peers", "tcmalloc",
        "fastest peer", "throughput / that peer", "planned", "borrowed", "outputs",
    )  # fmt: skip
    image = "--input", "1..3,3,96..416,96..416"
    loads: dict[str, Callable[[], tuple[object, ...]]] = {
        "mobilenet_v2": lambda: (bench.zoo / "mobilenet_v2.pt", *image),
        "resnet18": lambda: (bench.zoo / "resnet18.pt", *image),
        "bert": lambda: (bench.zoo / "bert.pt", "--input", "int64:1..4,8..256"),
        "eager_attention": lambda: export_long_attention(bench.results.with_name("attention")),
    }
    for model in bench.chosen(loads):
        load = loads[model]()
        for workers in (2, 8):
            traffic = ("--workers", workers, "--against", MALLOCS)
            arms = bench.compare(*load, *traffic, rounds=max(2, bench.rounds // workers))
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
    p99_ratios = []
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
            p99_ratios.append(arms["memplan"]["p99_seconds"] / arms["tcmalloc"]["p99_seconds"])
            row(
                model,
                workers,
                *(interval(arm["memplan_against"]["throughput"]) for arm in peers),
                *(f"{arm['p99_seconds'] * 1000:.0f}" for arm in [arms["memplan"], *peers]),
            )
    print(
        f"\np99 over tcmalloc's: geometric mean {geometric_mean(p99_ratios):.2f},",
        f"from {min(p99_ratios):.2f} to {max(p99_ratios):.2f}.",
    )


def turns(bench: Bench) -> None:
    """A crowd with max_concurrent_runs=auto, beside one that tcmalloc serves all at once."""
    header(
        "model", "workers", "peak RSS, MB", "tcmalloc", "RSS / tcmalloc", "p99 / tcmalloc",
        "throughput / tcmalloc",
    )  # fmt: skip
    for model in bench.chosen(("mobilenet_v2", "squeezenet1_1", "resnet18")):
        for workers in (32, 64):
            traffic = ("--input", "1,3,224,224", "--workers", workers, "--warm-up", 2 * workers)
            arms = bench.compare(
                bench.zoo / f"{model}.pt",
                *traffic,
                "--against=tcmalloc",
                "--max-concurrent-runs=auto",
                rounds=max(3, 6 * bench.rounds // workers),
            )
            own, peer = arms["memplan"], arms["tcmalloc"]
            row(
                model,
                workers,
                *(megabytes(arm["peak_rss_bytes"]) for arm in (own, peer)),
                *(f"{own[key] / peer[key]:.2f}" for key in ("peak_rss_bytes", "p99_seconds")),
                interval(peer["memplan_against"]["throughput"]),
            )
