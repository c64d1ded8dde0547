"""Runs each model plain and in each way, and prints the planned shares."""

import sys

from benchmarks.bench import Bench
from benchmarks.tables import header, row

LIMITS = {"": {}, ", limit": {"MEMPLAN_MEMORY_LIMIT": "80%", "MEMPLAN_CONTAINER_MEMORY": "2G"}}
ARMS = [(way, limit) for way in ("enable", "exec") for limit in LIMITS]


def pretrained(bench: Bench) -> None:
    """Each process serves 20 requests with sizes of their own, and the last 6 give the share.

    The share is of the bytes that runs allocate and free. Outputs that differ fail the part.
    Texts come from the manual, which must not change meanwhile.
    """
    from benchmarks.pretrained.tasks import TASKS  # Imports torch, which most parts do not need.

    header("model", *(way + limit for way, limit in ARMS), "outputs")
    for name in bench.chosen(TASKS):
        plain = bench.figures(("benchmarks.pretrained", name, "plain", bench.seed), {})
        arms = [
            bench.figures(
                ("benchmarks.pretrained", name, way, bench.seed),
                LIMITS[limit],
                (bench.programs / "memplan", "exec", "--") if way == "exec" else (),
            )
            for way, limit in ARMS
        ]
        same = all(arm["digests"] == plain["digests"] for arm in arms)
        row(name, *(f"{arm['planned']:.1%}" for arm in arms), "identical" if same else "DIFFERENT")
        if not same:
            sys.exit(f"the outputs of {name} differ")
