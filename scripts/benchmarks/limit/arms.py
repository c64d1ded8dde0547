"""What the parts that serve under a limit have in common: the room, the peers and the ratios."""

from collections import Counter
from collections.abc import Callable, Iterable
from statistics import geometric_mean, median
from typing import Any

from benchmarks.bench import TCMALLOC, Bench

Rounds = list[dict[str, Any]]  # For each round, the figures of each arm.

ROOM_IN_LARGEST_REQUESTS = 1.5
MALLOCS = {"glibc": {"LD_PRELOAD": ""}, "tcmalloc": {"LD_PRELOAD": TCMALLOC}}
# glibc then keeps no large block that was freed, so a process grows by what a request holds.
NO_SPARE_PAGES = MALLOCS["glibc"] | {"MALLOC_MMAP_THRESHOLD_": "65536"}


def kernel_caches(limit: int) -> dict[str, str]:
    """The variables that give a peer the caches which memplan chooses under this limit."""
    kernels = min(max(limit >> 22, 128), 1024)
    return {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": str(kernels), "LRU_CACHE_CAPACITY": "1"}


def in_turns(
    bench: Bench, arms: Iterable[str], measure: Callable[[str, int], Any], least: int = 1
) -> Rounds:
    """One round for each 20 of --rounds, or `least`, with its own seed. Every other is reversed."""
    names = list(arms)
    rounds = []
    for seed in range(bench.seed, bench.seed + max(bench.rounds // 20, least)):
        rounds.append({name: measure(name, seed) for name in names})
        names.reverse()
    return rounds


def over(rounds: Rounds, peer: str, figure: str, arm: str = "memplan") -> str:
    """The geometric mean of the ratios, with their range if there are several."""
    ratios = [arms[arm][figure] / arms[peer][figure] for arms in rounds]
    if min(ratios) <= 0:
        return "none"
    spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{geometric_mean(ratios):.2f}{spread}"


def typical(rounds: Rounds, arm: str, figure: str) -> float:
    return float(median(arms[arm][figure] for arms in rounds))


def failures_of(rounds: Rounds, arm: str) -> str:
    counts = Counter(failure for arms in rounds for failure in arms[arm]["failures"])
    return ", ".join(f"{count} {failure}" for failure, count in counts.items()) or "0"


def outputs_of(rounds: Rounds, arm: str, peer: str) -> str:
    """It compares the requests that both served. The digest of one that failed is None."""
    pairs = (
        pair
        for arms in rounds
        for pair in zip(arms[arm]["digests"], arms[peer]["digests"], strict=True)
    )
    return "identical" if all(a == b or None in (a, b) for a, b in pairs) else "DIFFERENT"
