"""Serves audio of any length, or images of some repeating shapes, a turn for each line."""

import json
import random
import sys
import time
from pathlib import Path

import torch

from benchmarks.costs.service import status_bytes
from benchmarks.workloads import wav2vec2

WARM_UP = 150
REQUESTS_IN_TURN = 20


@torch.no_grad()
def main(zoo: Path, shapes: int, kernel_cache: str, rounds: int) -> None:
    """With no shapes it serves audio, and with no kernel_cache it leaves memplan out."""
    torch.manual_seed(0)
    model = torch.jit.load(zoo / "mobilenet_v2.pt") if shapes else wav2vec2()
    values, lengths = torch.randn(200_000), random.Random(0)

    def serve(count: int) -> None:
        for number in range(count):
            side = 64 + 4 * (number % max(shapes, 1))
            image = values[: 3 * side * side].view(1, 3, side, side)
            model(image if shapes else values[None, : lengths.randint(8_000, 32_000)])

    Path("/proc/self/clear_refs").write_text("5")
    loaded, memory = status_bytes("VmRSS"), None
    if kernel_cache:
        import memplan

        memory = memplan.memory_of(memplan.enable(model, **{"kernel_cache": kernel_cache}))
    serve(WARM_UP)
    print("{}", flush=True)
    for _ in range(rounds):
        input()
        start = time.perf_counter()
        serve(REQUESTS_IN_TURN)
        print(json.dumps({"seconds": time.perf_counter() - start}), flush=True)
    recommended = memory.explain().kernel_cache if memory else None
    print(json.dumps({"growth": status_bytes("VmHWM") - loaded, "recommended": recommended}))


main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
