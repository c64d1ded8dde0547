"""Runs the job once for each arm, and prints what became of it."""

from typing import Any

from benchmarks.bench import Bench
from benchmarks.limit.arms import (
    MALLOCS,
    NO_SPARE_PAGES,
    ROOM_IN_LARGEST_REQUESTS,
    failures_of,
    in_turns,
    kernel_caches,
    outputs_of,
    over,
    typical,
)
from benchmarks.tables import header, megabytes, row

DASK_PAUSES_AT = 0.8  # Of its limit. The nanny kills at 0.95.
PATIENCE = 2  # In times that the peer took.
PEER = "glibc, one thread"
ARMS = {  # With the malloc, and the threads of each worker.
    PEER: ("glibc", 1),
    "glibc": ("glibc", 8),
    "tcmalloc": ("tcmalloc", 8),
    "memplan": ("glibc", 8),
}


def cluster(bench: Bench) -> None:
    """Two workers classify 48 batches of up to 24 images with MobileNetV2, from a cold start.

    One worker first runs the largest batch alone. memplan's limit is room for 1.5 of that above the
    idle worker. Dask's limit is the same in every arm: it pauses a worker at that size, with its
    mapped files, and kills it 19% higher. Dask's other settings are its defaults, and the peers
    have memplan's kernel caches. A job is given up after twice what it took with one thread a
    worker. Counts are sums over the rounds, and ratios have their range from --rounds 40 on.
    """
    task = ("benchmarks.cluster", bench.zoo)
    alone = bench.figures((*task, "--largest"), NO_SPARE_PAGES)
    limit = alone["idle"] + int(ROOM_IN_LARGEST_REQUESTS * alone["largest"])
    dask_limit = int((limit + alone["files"]) / DASK_PAUSES_AT)

    patience: dict[str, float] = {}

    def measure(arm: str, seed: int) -> Any:
        malloc, threads = ARMS[arm]
        job = [*task, "--seed", seed, "--threads", threads, "--dask-limit", dask_limit]
        if arm != PEER:
            job += ["--seconds", patience["seconds"]]
        if arm == "memplan":
            return bench.figures([*job, "--limit", limit], MALLOCS[malloc])
        figures = bench.figures(job, MALLOCS[malloc] | kernel_caches(limit))
        if arm == PEER:
            patience["seconds"] = PATIENCE * figures["seconds"]
        return figures

    chosen = dict.fromkeys([PEER, *bench.chosen(ARMS)])
    rounds = in_turns(bench, chosen, measure)
    header(
        "arm", "threads a worker", "Dask's limit, MB", "workers lost", "batches done", "failures",
        "seconds", "/ one thread", "outputs",
    )  # fmt: skip
    for arm in chosen:
        digests = [digest for arms in rounds for digest in arms[arm]["digests"]]
        row(
            arm,
            ARMS[arm][1],
            megabytes(dask_limit),
            sum(arms[arm]["lost"] for arms in rounds),
            f"{len(digests) - digests.count(None)} of {len(digests)}",
            failures_of(rounds, arm),
            f"{typical(rounds, arm, 'seconds'):.1f}",
            "unfinished" if None in digests else over(rounds, PEER, "seconds", arm),
            outputs_of(rounds, arm, PEER),
        )
