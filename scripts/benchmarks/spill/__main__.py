"""Does one job, plain or in a room of so many bytes, and prints its figures as JSON."""

import json
import resource
import sys
import threading
import time
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from benchmarks.spill.jobs import JOBS


def resident() -> tuple[int, int]:
    """Anonymous bytes, and those of files."""
    pages, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (pages - of_files) * resource.getpagesize(), of_files * resource.getpagesize()


def main(name: str, room: int) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    work = JOBS[name]()
    samples = [resident()]

    def sample() -> None:
        while True:
            samples.append(resident())
            time.sleep(0.01)

    request: Any = nullcontext()
    if room:
        import memplan

        memory = memplan.ModelMemory(
            memory_limit=samples[0][0] + room, spill="20G", log_level="off"
        )
        request = memory.request()
    threading.Thread(target=sample, daemon=True).start()
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    with request:
        output = work()
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    growth, cache = (max(column) - column[0] for column in zip(*samples, strict=True))
    figures = {
        "seconds": seconds,
        "growth": growth,
        "cache": cache,
        "written": (after.ru_oublock - before.ru_oublock) * 512,
        "read": (after.ru_inblock - before.ru_inblock) * 512,
        "digest": zlib.crc32(output.contiguous().numpy()),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
