"""Runs the arms in turn, each in a fresh process, and prints memplan's figures over theirs."""

import os
from typing import Any

from benchmarks.bench import TCMALLOC, Bench
from benchmarks.limit.arms import (
    ROOM_IN_LARGEST_REQUESTS,
    Rounds,
    in_turns,
    kernel_caches,
    over,
    typical,
)
from benchmarks.limit.clients import CLIENTS
from benchmarks.tables import header, megabytes, row

PEERS = ("tcmalloc", "semaphore")


def measure_arms(bench: Bench, load: str, room: int, own_arms: dict[str, dict[str, str]]) -> Rounds:
    limits: list[int] = []

    def measure(arm: str, seed: int) -> Any:
        turns = len(os.sched_getaffinity(0)) if arm == "semaphore" else 0
        task = ("benchmarks.limit", bench.zoo, load, seed, CLIENTS, turns)
        if arm in PEERS:
            return bench.figures((*task, 0), {"LD_PRELOAD": TCMALLOC} | kernel_caches(limits[0]))
        figures = bench.figures((*task, room), own_arms[arm])
        limits.append(figures["limit"])
        return figures

    return in_turns(bench, (*own_arms, *PEERS), measure)


def limit(bench: Bench) -> None:
    """32 clients send lognormal sizes to a cold service. A refused request fails the part.

    The peers are tcmalloc with memplan's kernel caches, alone and behind a semaphore of the cores.
    The arm `spill set` has that option too, and must spill nothing.
    """
    from benchmarks.limit.loads import LOADS, export  # Imports torch, which most parts do not need.

    export(bench.zoo)
    own_arms = {"memplan": {}, "spill set": {"MEMPLAN_SPILL": "20G"}}
    own_arms |= {"other build": bench.other_build} if bench.other_build else {}
    others = (*PEERS, *list(own_arms)[1:])
    header(
        "load", "room, MB", "least headroom", "growth: memplan", *PEERS,
        *(f"throughput / {arm}" for arm in others), "p99 / tcmalloc", "spilled", "outputs",
    )  # fmt: skip
    for load in bench.chosen(LOADS):
        task = ("benchmarks.limit", bench.zoo, load, 0, 0, 0, 0)
        largest = bench.figures(task, {"KINETO_LOG_LEVEL": "6"})["largest"]
        room = int(ROOM_IN_LARGEST_REQUESTS * largest)
        rounds = measure_arms(bench, load, room, own_arms)
        same = all(len({arm["digest"] for arm in arms.values()}) == 1 for arms in rounds)
        row(
            load,
            megabytes(room),
            megabytes(min(arms["memplan"]["headroom"] for arms in rounds)),
            *(megabytes(typical(rounds, arm, "growth")) for arm in ("memplan", *PEERS)),
            *(over(rounds, arm, "throughput") for arm in others),
            over(rounds, "tcmalloc", "p99"),
            sum(arms["spill set"]["spilled"] for arms in rounds),
            "identical" if same else "DIFFERENT",
        )
