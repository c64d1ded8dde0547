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

from benchmarks.spill.jobs import JOBS, Work


def resident() -> tuple[int, int]:
    """Anonymous bytes, and those of files."""
    pages, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return (pages - of_files) * resource.getpagesize(), of_files * resource.getpagesize()


def disk_traffic() -> tuple[int, int]:
    """Bytes written and read. Pages that were dirtied and then dropped are not written."""
    io = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(io["write_bytes"]) - int(io["cancelled_write_bytes"]), int(io["read_bytes"])


def tensor_sizes(work: Work) -> list[int]:
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events: Any = profile.profiler
    return [event.nbytes() for event in events.kineto_results.events() if event.nbytes() >> 20 > 0]


def main(name: str, room: int, is_traced: bool) -> None:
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
    before, start = disk_traffic(), time.perf_counter()
    with request:
        output = work()
    seconds, after = time.perf_counter() - start, disk_traffic()
    growth, cache = (max(column) - column[0] for column in zip(*samples, strict=True))
    figures = {
        "seconds": seconds,
        "growth": growth,
        "cache": cache,
        "written": after[0] - before[0],
        "read": after[1] - before[1],
        "digest": zlib.crc32(output.contiguous().numpy()),
    }
    print(json.dumps(figures | {"tensors": tensor_sizes(work) if is_traced else []}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "traced" in sys.argv)
