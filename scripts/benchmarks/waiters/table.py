"""Prints the time that a crowd takes to drain, and runs the two programs in C++."""

import os
import subprocess
from contextlib import ExitStack
from statistics import median

from benchmarks.bench import SERVICE_TIMEOUT_SECONDS, Bench
from benchmarks.limit.arms import MALLOCS, over
from benchmarks.tables import header, row
from benchmarks.turn_taking import take_turns

CROWDS = {"threads": 2000, "coroutines": 10_000}
WRITTEN_BYTES = {"nothing": 0, "4 MiB": 4 << 20}
PROGRAMS = {"decisions": "queue_benchmark", "processes": "service_benchmark"}
ARMS = ("memplan", "semaphore")


def drain(bench: Bench, kind: str, written: str) -> None:
    count, turns = CROWDS[kind], max(bench.rounds // 6, 1)
    with ExitStack() as stack:
        task = (kind, count, WRITTEN_BYTES[written], turns)
        processes = {
            arm: stack.enter_context(
                bench.service(("benchmarks.waiters", arm, *task), MALLOCS["tcmalloc"])
            )
            for arm in ARMS
        }
        replies = take_turns(processes, turns)
    rounds = [{arm: replies[arm][turn] for arm in ARMS} for turn in range(turns)]
    each = (median(arms[arm]["seconds"] for arms in rounds) / count for arm in ARMS)
    cells = (f"{seconds * 1e6:.0f}" for seconds in each)
    row(f"{count:,} {kind}", written, *cells, over(rounds, "semaphore", "seconds"))


def waiters(bench: Bench) -> None:
    """A crowd queues behind one request, and is timed from that one's end to the last one's.

    Each request takes a tensor of which one fits at a time, and writes some of it. Writing nothing
    leaves only the cost of admission. The peers are the semaphores of threading and asyncio. Both
    arms run on tcmalloc and take turns, once for each 6 of --rounds; ratios have their range. The
    programs in tests/benchmarks state their own methods.
    """
    chosen = bench.chosen([*CROWDS, *PROGRAMS])
    if kinds := [kind for kind in chosen if kind in CROWDS]:
        header("waiters", "each writes", "µs each: memplan", "semaphore", "time / semaphore")
    for kind in kinds:
        for written in WRITTEN_BYTES:
            drain(bench, kind, written)
    for program in (PROGRAMS[name] for name in chosen if name in PROGRAMS):
        print(flush=True)
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [bench.programs / program]
        subprocess.run(command, env=variables, check=True, timeout=SERVICE_TIMEOUT_SECONDS)
