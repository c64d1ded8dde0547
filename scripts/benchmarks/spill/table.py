"""Runs each job on glibc with no limit, and then in a sixth of what that took."""

import mmap
import os
import sys
import tempfile
import time
from statistics import geometric_mean

from benchmarks.batches.table import THREADS, with_range
from benchmarks.bench import Bench
from benchmarks.tables import header, megabytes, row

TIMES_THE_ROOM = 6


def disk_speeds() -> list[float]:
    """Bytes a second, written and then read, in order and past the cache."""
    piece, count, speeds = mmap.mmap(-1, 64 << 20), 16, []
    piece.write(os.urandom(len(piece)))
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as named:
        file = os.open(named.name, os.O_RDWR | os.O_DIRECT)
    for transfer in os.pwritev, os.preadv:
        start = time.perf_counter()
        for index in range(count):
            transfer(file, [piece], index * len(piece))
        os.fsync(file)
        speeds.append(count * len(piece) / (time.perf_counter() - start))
    os.close(file)
    return speeds


def spill(bench: Bench) -> None:
    """One round for each 10 of --rounds. Outputs that differ fail the part.

    The least that must be written is what the peak passes the room by, or else the sum of what each
    tensor passes it by, if that is more. `disk alone` is the time to write and read that once.
    """
    from benchmarks.spill.jobs import JOBS  # Imports torch, which most parts do not need.

    writing, reading = disk_speeds()
    print(f"\nThe disk writes {megabytes(writing)} and reads {megabytes(reading)} MB a second.")
    header(
        "job", "needs, MB", "grew by", "most in the cache", "written", "read", "written / least",
        "plain, s", "disk alone / plain", "time / plain",
    )  # fmt: skip
    means, variables = [], THREADS | {"KINETO_LOG_LEVEL": "6"}
    for name in bench.chosen(JOBS):
        ratios: list[float] = []
        tensors: list[int] = []
        for _ in range(max(bench.rounds // 10, 1)):
            os.sync()
            plain = bench.figures(
                ("benchmarks.spill", name, 0, "" if ratios else "traced"), variables
            )
            room, tensors = plain["growth"] // TIMES_THE_ROOM, tensors or plain["tensors"]
            spilled = bench.figures(("benchmarks.spill", name, room), variables)
            if spilled["digest"] != plain["digest"]:
                sys.exit(f"the outputs of {name} differ")
            ratios.append(spilled["seconds"] / plain["seconds"])
        least = max(plain["growth"] - room, sum(max(size - room, 0) for size in tensors))
        sizes = (plain["growth"], *(spilled[key] for key in ("growth", "cache", "written", "read")))
        row(
            name, *map(megabytes, sizes), f"{spilled['written'] / least:.2f}",
            f"{plain['seconds']:.1f}",
            f"{(least / writing + least / reading) / plain['seconds']:.1f}", with_range(ratios),
        )  # fmt: skip
        means.append(geometric_mean(ratios))
    row("geometric mean", *[""] * 8, with_range(means))
