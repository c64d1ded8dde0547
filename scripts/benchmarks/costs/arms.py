"""The arms, and what a process reports about one program in one of them."""

from dataclasses import dataclass
from typing import Any

PRELOADS = {"glibc": "", "tcmalloc": "libtcmalloc_minimal.so.4", "memplan": ""}


@dataclass(frozen=True)
class Result:
    """Sizes are bytes of growth since just before the first request."""

    peak_rss: int
    addresses_at_half: int  # The most that was sampled until then.
    addresses_at_end: int
    cpu_seconds: float
    digest: int
    stats: dict[str, Any] | None  # ModelMemory.stats() of the first model, in memplan's arm.
