"""Runs the arms in turn, each in a fresh process, and prints memplan's figures over theirs."""

import json
import os
from statistics import median
from typing import Any

from benchmarks.bench import JEMALLOC, TCMALLOC, Bench
from benchmarks.limit.arms import ROOM_IN_LARGEST_REQUESTS, kernel_caches, over
from benchmarks.tables import header, megabytes, row


def measure_arms(bench: Bench, load: str, seed: int, clients: int, room: int) -> dict[str, Any]:
    def measure(turns: int, room: int, **variables: str) -> Any:
        task = ("benchmarks.limit", bench.zoo, load, seed, clients, turns, room)
        return json.loads(bench.python(*task, **variables))

    own = measure(0, room)
    tuned = kernel_caches(own["limit"])
    return {
        "memplan": own,
        "tcmalloc": measure(0, 0, LD_PRELOAD=TCMALLOC),
        "worst case": measure(1, 0, LD_PRELOAD=TCMALLOC, **tuned),
        "cores": measure(len(os.sched_getaffinity(0)), 0, LD_PRELOAD=TCMALLOC, **tuned),
        "jemalloc": measure(0, 0, LD_PRELOAD=JEMALLOC),
    }


def limit(bench: Bench) -> None:
    """A refused request fails the part."""
    from benchmarks.limit.loads import LOADS, export  # Imports torch, which most parts do not need.

    export(bench.zoo)
    header(
        "load", "clients", "room, MB", "least headroom", "growth: memplan", "tcmalloc", "jemalloc",
        "cores", "worst case", "growth / tcmalloc", "throughput / tcmalloc", "/ jemalloc",
        "/ cores", "/ worst case", "p99 / tcmalloc", "outputs",
    )  # fmt: skip
    for load in bench.chosen(LOADS):
        task = ("benchmarks.limit", bench.zoo, load, 0, 0, 0, 0)
        largest = json.loads(bench.python(*task, KINETO_LOG_LEVEL="6"))["largest"]
        room = int(ROOM_IN_LARGEST_REQUESTS * largest)
        peers = ("tcmalloc", "jemalloc", "cores", "worst case")
        for clients in (8, 32):
            seeds = range(bench.seed, bench.seed + max(bench.rounds // 10, 1))
            rounds = [measure_arms(bench, load, seed, clients, room) for seed in seeds]
            same = all(len({arm["digest"] for arm in arms.values()}) == 1 for arms in rounds)
            row(
                load,
                clients,
                megabytes(room),
                megabytes(min(arms["memplan"]["headroom"] for arms in rounds)),
                *(
                    f"{median(arms[name]['growth'] for arms in rounds) / 1e6:.0f}"
                    for name in ("memplan", *peers)
                ),
                over(rounds, "tcmalloc", "growth"),
                *(over(rounds, peer, "throughput") for peer in peers),
                over(rounds, "tcmalloc", "p99"),
                "identical" if same else "DIFFERENT",
            )
