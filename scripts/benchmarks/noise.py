"""How often a requirement fails an arm that is the default again, and one that is slowed."""

import json
import os
import subprocess
from collections import Counter
from statistics import median
from typing import Any

from benchmarks.bench import Bench
from benchmarks.tables import header, row

BOUND = 1.05
SLOWED_RATIO = 1.2 * BOUND

# glibc's malloc, with a busy wait before each tensor.
SLOW_MALLOC = """
#include <malloc.h>
#include <stdlib.h>
int posix_memalign(void** result, size_t alignment, size_t size) {
  for (volatile int step = 0; step < STEPS; ++step) {}
  return (*result = memalign(alignment, size)) ? 0 : 12;
}
"""


def noise(bench: Bench) -> None:
    """It makes twice --rounds comparisons."""
    library = bench.results.with_name("libslow_malloc.so")
    arms = {"the default again": "default-again", "slowed": str(library)}

    def build_slow_malloc(steps: int) -> None:
        flags = ("-O1", "-shared", "-fPIC", f"-DSTEPS={steps}", "-xc", "-", "-o", library)
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags], input=SLOW_MALLOC, text=True, check=True
        )

    def compare() -> dict[str, Any]:
        required = [f"--require={arm}:latency<={BOUND}" for arm in arms.values()]
        method = ("--round-seconds", 0.01, "--time-budget", 6, "--against", f"default,{library}")
        bench.compare(*bench.sample("dlrm"), *method, *required, rounds=30)
        return dict(zip(arms, json.loads(bench.results.read_text())["requirements"], strict=True))

    steps = 2000
    for _ in range(3):
        build_slow_malloc(steps)
        steps = round(steps * (SLOWED_RATIO - 1) / max(compare()["slowed"]["ratio"] - 1, 0.05))
    build_slow_malloc(steps)
    trials = [compare() for _ in range(2 * bench.rounds)]
    header("arm", "median ratio", "met", "inconclusive", "missed")
    for arm in arms:
        counts = Counter(trial[arm]["outcome"] for trial in trials)
        ratio = median(trial[arm]["ratio"] for trial in trials)
        row(
            arm, f"{ratio:.2f}", *(counts[outcome] for outcome in ("met", "inconclusive", "missed"))
        )
