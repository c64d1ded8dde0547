"""Runs each job on glibc with no limit, and then in a sixth of what that took."""

import os
import sys
from statistics import geometric_mean

from benchmarks.batches.table import THREADS, with_range
from benchmarks.bench import Bench
from benchmarks.tables import header, megabytes, row

TIMES_THE_ROOM = 6


def spill(bench: Bench) -> None:
    """One round for each 10 of --rounds. Outputs that differ fail the part."""
    from benchmarks.spill.jobs import JOBS  # Imports torch, which most parts do not need.

    header(
        "job", "needs, MB", "grew by", "most in the cache", "dirtied", "read back", "plain, s",
        "time / plain",
    )  # fmt: skip
    means = []
    for name in bench.chosen(JOBS):
        ratios = []
        for _ in range(max(bench.rounds // 10, 1)):
            os.sync()
            plain = bench.figures(("benchmarks.spill", name, 0), THREADS)
            room = plain["growth"] // TIMES_THE_ROOM
            spilled = bench.figures(("benchmarks.spill", name, room), THREADS)
            if spilled["digest"] != plain["digest"]:
                sys.exit(f"the outputs of {name} differ")
            ratios.append(spilled["seconds"] / plain["seconds"])
        sizes = (plain["growth"], *(spilled[key] for key in ("growth", "cache", "written", "read")))
        row(name, *map(megabytes, sizes), f"{plain['seconds']:.1f}", with_range(ratios))
        means.append(geometric_mean(ratios))
    row("geometric mean", *[""] * 6, with_range(means))
