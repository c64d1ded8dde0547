"""Runs the arms of each load in turn, and prints memplan's figures over unlimited tcmalloc's."""

import os
from typing import Any

from benchmarks.bench import Bench
from benchmarks.limit.arms import (
    MALLOCS,
    NO_SPARE_PAGES,
    ROOM_IN_LARGEST_REQUESTS,
    Rounds,
    failures_of,
    in_turns,
    kernel_caches,
    outputs_of,
    over,
    typical,
)
from benchmarks.tables import header, megabytes, row

PEER = "tcmalloc"
SEMAPHORES = {"semaphore of one": 1, "semaphore of the cores": len(os.sched_getaffinity(0))}


def measure_arms(bench: Bench, load: str, limited: list[str]) -> tuple[int, Rounds]:
    """Returns the room too."""
    task = ("benchmarks.requests", bench.zoo, load)
    alone = bench.figures((*task, "--largest"), NO_SPARE_PAGES)
    room = int(ROOM_IN_LARGEST_REQUESTS * alone["largest"])
    tuned = MALLOCS["tcmalloc"] | kernel_caches(alone["idle"] + room)
    limits: dict[str, int] = {}  # By malloc. exec needs its limit before the program starts.

    def measure(arm: str, seed: int) -> Any:
        seeded = (*task, "--seed", seed)
        if arm not in limited:
            turns = ("--turns", SEMAPHORES[arm]) if arm in SEMAPHORES else ()
            return bench.figures((*seeded, *turns), tuned)
        way, malloc = arm.split(", ")
        if way == "enable":
            figures = bench.figures((*seeded, "--room", room), MALLOCS[malloc])
            limits[malloc] = figures["limit"]
            return figures
        launcher = (bench.programs / "memplan", "exec", "--memory-limit", limits[malloc])
        preload = () if malloc == "glibc" else ("--malloc", malloc)
        return bench.figures(seeded, MALLOCS["glibc"], (*launcher, *preload, "--"))

    peers = [PEER, *SEMAPHORES] if load == "streaming" else [PEER]
    middle = len(limited) // 2  # The peers go where the machine's drift matters least.
    return room, in_turns(bench, [*limited[:middle], *peers, *limited[middle:]], measure)


def print_first_tokens(rounds: Rounds) -> None:
    header(
        "streaming", "first token, ms", "p99", *(f"median / {name}" for name in SEMAPHORES),
        "growth, MB", "throughput / tcmalloc",
    )  # fmt: skip
    for arm in sorted(rounds[0]):
        row(
            arm,
            f"{typical(rounds, arm, 'first_token') * 1e3:.0f}",
            f"{typical(rounds, arm, 'first_token_p99') * 1e3:.0f}",
            *(over(rounds, name, "first_token", arm) for name in SEMAPHORES),
            megabytes(typical(rounds, arm, "growth")),
            over(rounds, PEER, "throughput", arm),
        )


def requests(bench: Bench) -> None:
    """Whole requests from 32 clients, with lognormal sizes, from a cold start.

    One process first serves the largest request alone, and the room is 1.5 of what it grows by,
    malloc's memory included. The limit is that room above the idle service, and is memplan's only
    option. Each arm is a fresh process. The peer is tcmalloc with no limit and with memplan's
    kernel caches; the semaphores are that peer, first come first served. The peak is the kernel's
    high-water mark less file-backed pages, and it covers the impossible request that ends each of
    memplan's arms. Ratios have their range from --rounds 40 on.
    """
    # These import torch, which most parts do not need.
    from benchmarks.limit.loads import export
    from benchmarks.requests.loads import LOADS, Greedy

    export(bench.zoo)
    header(
        "load", "memplan", "room, MB", "limit", "least headroom", "growth", "tcmalloc's",
        "growth / tcmalloc", "throughput / tcmalloc", "failures", "outputs", "after a refusal",
    )  # fmt: skip
    results = {}
    for load in bench.chosen(LOADS):
        ways = ("enable", "exec") if issubclass(LOADS[load], Greedy) else ("enable",)
        limited = [f"{way}, {malloc}" for way in ways for malloc in MALLOCS]
        room, rounds = measure_arms(bench, load, limited)
        results[load] = rounds
        for arm in limited:
            own = [arms[arm] for arms in rounds]
            row(
                load,
                arm,
                megabytes(room),
                megabytes(typical(rounds, arm, "limit")),
                megabytes(min(figures["limit"] - figures["peak"] for figures in own)),
                megabytes(typical(rounds, arm, "growth")),
                megabytes(typical(rounds, PEER, "growth")),
                over(rounds, PEER, "growth", arm),
                over(rounds, PEER, "throughput", arm),
                failures_of(rounds, arm),
                outputs_of(rounds, arm, PEER),
                ", ".join(sorted({figures["after_refusal"] for figures in own})),
            )
    if "streaming" in results:
        print_first_tokens(results["streaming"])
