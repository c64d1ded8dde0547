"""Runs each arm in a process of its own, on all cores, and prints the tables."""

import json
import os
from statistics import geometric_mean
from typing import Any

from benchmarks.bench import TCMALLOC, Bench
from benchmarks.tables import header, megabytes, row
from benchmarks.turn_taking import reply_of, take_turns

MODULE = "benchmarks.batches"
THREADS = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))), "KMP_BLOCKTIME": "20"}
PRELOADS = {"whole": TCMALLOC, "by hand": TCMALLOC, "memplan": "", "memplan+tcmalloc": TCMALLOC}
OTHER_BUILD = "memplan, other build"
FOR_FIRST_REQUEST = ("bert",)
FOR_LARGEST = ("mobilenet_v2", "resnet18", "squeezenet1_1", "bert", "wav2vec2")


def measure_arms(bench: Bench, name: str, rounds: int) -> tuple[int, dict[str, list[Any]]]:
    """The rows of the fastest part by hand, and each arm's replies."""
    settings = {arm: THREADS | {"LD_PRELOAD": malloc} for arm, malloc in PRELOADS.items()}
    settings |= {OTHER_BUILD: THREADS | bench.other_build} if bench.other_build else {}
    processes = {
        arm: bench.start(MODULE, "take_turns", name, arm, rounds, before=(), **variables)
        for arm, variables in settings.items()
    }
    try:
        for process in processes.values():
            reply_of(process)
        part = 0
        for arm, process in processes.items():  # One at a time, as the first call is timed too.
            print(part, file=process.stdin, flush=True)
            part = reply_of(process)["part"] if arm == "whole" else part
            reply_of(process)
        return part, take_turns(processes, rounds)
    finally:
        for process in processes.values():
            process.kill()


def with_range(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def splitting(bench: Bench, batches_by_name: dict[str, int]) -> None:
    header(
        "model", "batch", "parts", "growth, MB: memplan", "on tcmalloc", "tcmalloc", "by hand",
        "rows by hand", "growth / tcmalloc", "on tcmalloc", "throughput / tcmalloc", "on tcmalloc",
        "by hand", *["throughput / other build"] * bool(bench.other_build),
        "first call's time / tcmalloc's", "difference",
    )  # fmt: skip
    columns = []
    pairs = [(arm, "whole") for arm in ("memplan", "memplan+tcmalloc", "by hand")]
    pairs += [("memplan", OTHER_BUILD)] * bool(bench.other_build)
    for name, rows in batches_by_name.items():
        part, replies = measure_arms(bench, name, max(bench.rounds // 5, 1))
        whole, hand, own, on_top = (replies[arm][-1] for arm in PRELOADS)
        speeds = [
            [
                theirs["seconds"] / ours["seconds"]
                for ours, theirs in zip(replies[arm][:-1], replies[peer][:-1], strict=True)
            ]
            for arm, peer in pairs
        ]
        growths = [arm["growth"] / whole["growth"] for arm in (own, on_top)]
        first = own["first_seconds"] / whole["first_seconds"]
        columns.append((*growths, *map(geometric_mean, speeds), first))
        row(
            name, rows, own["parts"],
            *(megabytes(arm["growth"]) for arm in (own, on_top, whole, hand)), part,
            *(f"{growth:.2f}" for growth in growths), *map(with_range, speeds), f"{first:.2f}",
            f"{max(own['difference'], on_top['difference']):.1e}",
        )  # fmt: skip
    means = (with_range(list(column)) for column in zip(*columns, strict=True))
    row("geometric mean", *[""] * 7, *means, "")


def measure(bench: Bench, *arguments: object) -> list[Any]:
    printed = bench.python(MODULE, *arguments, KINETO_LOG_LEVEL="6", **THREADS)
    return [json.loads(line) for line in printed.splitlines()]


def batches(bench: Bench) -> None:
    """One round for each 5 of --rounds. A first request that is refused fails the part."""
    from benchmarks.batches.models import LOADS  # Imports torch, which most parts do not need.

    names = bench.chosen(LOADS)
    splitting(bench, {name: LOADS[name].rows for name in names})

    header("first request", "batch", "needs, MB", "limit", "peak", "needs / limit")
    for name in (name for name in names if name in FOR_FIRST_REQUEST):
        (need,) = measure(bench, "row_need", name)
        (served,) = measure(bench, "first_request", name, need["bytes"])
        sizes = (megabytes(served[figure]) for figure in ("needs", "limit", "peak"))
        row(name, served["rows"], *sizes, f"{served['needs'] / served['limit']:.1f}")

    header("model", "largest", "which is", "1.2 times that", "which is", "least headroom, MB")
    for name in (name for name in names if name in FOR_LARGEST):
        (found,) = measure(bench, "largest", name)
        if found["rows"] is None:
            row(name, "no answer", *[""] * 4)
            continue
        cells = (found[key] for key in ("rows", "outcome", "more", "outcome_of_more"))
        row(name, *cells, megabytes(found["headroom"]))

    header("a model that must not be split", "runs", "difference", "finding")
    for model in measure(bench, "mixing_rows"):
        row(model["name"], model["runs"], f"{model['difference']:.1e}", " ".join(model["why"]))
