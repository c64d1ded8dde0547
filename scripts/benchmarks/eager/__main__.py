"""Loads one program, and then serves a share of its requests for each line that it reads."""

import json
import re
import sys
import time
import zlib
from pathlib import Path

import torch

from benchmarks.costs.service import status_bytes
from benchmarks.eager.programs import PROGRAMS


def total_of(name: str) -> float:
    """Under exec, memplan is there without the program's asking."""
    text = sys.modules["memplan"].prometheus_metrics() if "memplan" in sys.modules else ""
    return sum(map(float, re.findall(rf"^memplan_{name}_total\S* (\S+)", text, re.MULTILINE)))


@torch.no_grad()
def main(name: str, arm: str, rounds: int) -> None:
    torch.manual_seed(0)
    make, count = PROGRAMS[name]
    model, serve = make()
    if name == "compiled":
        serve(0)  # Compiling is no part of serving.
    Path("/proc/self/clear_refs").write_text("5")
    loaded, memory = status_bytes("VmRSS"), None
    if arm == "enable":
        import memplan

        memory = memplan.memory_of(memplan.enable(model))
    for number in range(count):
        serve(number)
    planned, unplanned = total_of("planned_bytes"), total_of("unplanned_bytes")
    print("{}", flush=True)
    for turn in range(rounds):
        input()
        numbers = range(count + turn * count // rounds, count + (turn + 1) * count // rounds)
        start = time.perf_counter()
        digests = [zlib.crc32(serve(n).float().contiguous().numpy().data) for n in numbers]
        print(json.dumps({"seconds": time.perf_counter() - start, "digests": digests}), flush=True)
    planned, unplanned = (
        total_of("planned_bytes") - planned,
        total_of("unplanned_bytes") - unplanned,
    )
    figures = {"growth": status_bytes("VmHWM") - loaded, "peak": status_bytes("VmHWM")}
    explanation = json.loads(memory.explain().to_json()) if memory else {}
    share = planned / max(planned + unplanned, 1)
    print(json.dumps({**figures, **explanation, "planned": share}), flush=True)


main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
