"""Runs each program in a fresh process for each arm, and judges memplan by its peers."""

import json
import subprocess
import sys

from benchmarks.bench import Bench
from benchmarks.costs.arms import PRELOADS, Result
from benchmarks.tables import header, megabytes, row

FACTOR = 1.15
SLACK_BYTES = 16e6
RULES = f"""\
Sizes are MB of growth since just before the first request, so they include the warm-up.
The RSS limit is {FACTOR} x the better peer's peak + {SLACK_BYTES / 1e6:.0f}.
Addresses are the highest VmSize at the end of a request, by half of the requests and by all.
Their limit is {FACTOR} x (memplan's at the half + what is kept) + {SLACK_BYTES / 1e6:.0f}.
What the program keeps is taken to be the lesser of the peers' rises in the second half.
Time is the process's CPU time, planning included, from one sample. It is not judged."""


def measure(bench: Bench, program: str, arm: str) -> Result:
    output = bench.python("benchmarks.costs", program, arm, LD_PRELOAD=PRELOADS[arm])
    return Result(**json.loads(output))


def rss_limit(peers: list[Result]) -> float:
    return FACTOR * min(peer.peak_rss for peer in peers) + SLACK_BYTES


def address_limit(own: Result, peers: list[Result]) -> float:
    # The lesser rise, because a malloc's heap can fragment too.
    kept = min(peer.addresses_at_end - peer.addresses_at_half for peer in peers)
    return FACTOR * (own.addresses_at_half + kept) + SLACK_BYTES


def addresses(result: Result) -> str:
    return f"{megabytes(result.addresses_at_half)}, {megabytes(result.addresses_at_end)}"


def costs(bench: Bench) -> None:
    """A missed limit is only reported. A failed arm or a different result is an error."""
    from benchmarks.costs.programs import PROGRAMS  # Imports torch, which most parts do not need.

    names = bench.chosen(PROGRAMS)
    header(
        "program", "peak RSS: glibc", "tcmalloc", "memplan", "limit", "within",
        "addresses at half, end: glibc", "memplan", "limit", "level off", "time / glibc", "results",
    )  # fmt: skip
    within_count = level_count = 0
    broken = []
    for name in names:
        try:
            glibc, tcmalloc, own = (measure(bench, name, arm) for arm in PRELOADS)
        except subprocess.SubprocessError as error:
            print(error, file=sys.stderr)
            row(name, "failed")
            broken.append(name)
            continue
        peers = [glibc, tcmalloc]
        within = own.peak_rss <= rss_limit(peers)
        level = own.addresses_at_end <= address_limit(own, peers)
        identical = glibc.digest == tcmalloc.digest == own.digest
        row(
            name,
            *(megabytes(arm.peak_rss) for arm in (*peers, own)),
            megabytes(rss_limit(peers)),
            "yes" if within else "NO",
            addresses(glibc),
            addresses(own),
            megabytes(address_limit(own, peers)),
            "yes" if level else "NO",
            f"{own.cpu_seconds / glibc.cpu_seconds:.2f}",
            "identical" if identical else "DIFFERENT",
        )
        within_count += within
        level_count += level
        if not identical:
            broken.append(name)
    print(f"\nPeak RSS is within its limit on {within_count} of {len(names)} programs.")
    print(f"Addresses level off on {level_count}.\n\n{RULES}", flush=True)
    if broken:
        sys.exit(f"costs: an arm failed, or results differ, on {', '.join(broken)}")
