"""Serves seeded requests to one model, and prints their digests and the planned share as JSON."""

import json
import random
import re
import sys
import zlib
from collections import Counter
from typing import Any

import torch

from benchmarks.pretrained.tasks import TASKS

WARM_UP, MEASURED = 14, 6


def digest_of(output: Any) -> int:
    parts = output if isinstance(output, tuple) else (output,)
    return zlib.crc32(b"".join(part.contiguous().numpy().tobytes() for part in parts))


def counted_bytes() -> Counter[str]:
    """Over all models, as exec finds its own. Empty without memplan."""
    memplan = sys.modules.get("memplan")
    metrics = memplan.prometheus_metrics() if memplan else ""
    sums: Counter[str] = Counter()
    for name, count in re.findall(r"^memplan_(\w*planned)_bytes_total\S* (\S+)", metrics, re.M):
        sums[name] += int(float(count))
    return sums


@torch.inference_mode()
def main(name: str, way: str, seed: str) -> None:
    with torch.inference_mode(False):
        model, serve = TASKS[name](name)
    if way == "enable":
        import memplan

        memplan.enable(model)
    draw = random.Random(seed)
    digests = [digest_of(serve(draw)) for _ in range(WARM_UP)]
    before = counted_bytes()
    digests += [digest_of(serve(draw)) for _ in range(MEASURED)]
    counts = counted_bytes() - before
    print(json.dumps({"digests": digests, "planned": counts["planned"] / (counts.total() or 1)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
