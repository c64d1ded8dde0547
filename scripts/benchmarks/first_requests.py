"""The requests that find no warm memory: the first after a start, and the first after idling."""

import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.bench import Bench
from benchmarks.limit.arms import MALLOCS, in_turns, over, typical
from benchmarks.tables import header, row

MODELS = ("mobilenet_v2", "resnet18", "efficientnet_b0")
ARMS = {"glibc": "glibc", "memplan": "glibc", "tcmalloc": "tcmalloc"}  # With the malloc of each.
BATCH, FIRST_REQUESTS, IDLE_SECONDS = 4, 4, 0.4


def measure(path: Path, arm: str) -> dict[str, float]:
    import torch  # Most parts do not need it.

    model, images = torch.jit.load(path), torch.ones(BATCH, 3, 224, 224)
    if arm == "memplan":
        import memplan  # The peers never load it.

        options: dict[str, Any] = {"idle_seconds": IDLE_SECONDS}
        memplan.enable(model, **options)

    def serve(pause: float = 0) -> float:
        time.sleep(pause)
        start = time.perf_counter()
        with torch.no_grad():
            model(images)
        return time.perf_counter() - start

    return {
        "start": sum(serve() for _ in range(FIRST_REQUESTS)),
        "warm": median(serve() for _ in range(3)),
        "idle": median(serve(1.5 * IDLE_SECONDS) for _ in range(3)),
    }


def first(bench: Bench) -> None:
    """Batches of 4 on one thread, each arm in a fresh process. Ratios have their range.

    A start is the first four requests together. The pause is long enough for memplan to give all
    its pages back, and tcmalloc gives none back. One round for each 20 of --rounds.
    """
    header(
        "model", "warm, ms", "start / glibc", "/ tcmalloc", "after idling / glibc", "/ tcmalloc",
    )  # fmt: skip
    for model in bench.chosen(MODELS):

        def run(arm: str, _: int, path: Path = bench.zoo / f"{model}.pt") -> object:
            return bench.figures(("benchmarks.first_requests", path, arm), MALLOCS[ARMS[arm]])

        rounds = in_turns(bench, ARMS, run)
        row(
            model,
            f"{typical(rounds, 'memplan', 'warm') * 1000:.0f}",
            *(over(rounds, peer, when) for when in ("start", "idle") for peer in MALLOCS),
        )


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
