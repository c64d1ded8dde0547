"""Forked workers that are recycled serve a seeded mix of requests: crowd.py SEED

The parent judges by the kernel's figures alone, and prints them as JSON.
"""

import asyncio
import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import memplan
import torch

MB = 1 << 20
ROOM, WORKERS, GENERATIONS = 260 * MB, 2, 3


def held_by(processes):
    """It reads each process twice, so that memory which moves between two counts once."""

    def of(process):
        with suppress(OSError, StopIteration):
            lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Anon"))
        return 0

    forward = [of(process) for process in processes]
    return sum(min(first, of(process)) for first, process in zip(forward, processes, strict=True))


class Model(torch.nn.Module):
    def forward(self, rows):
        return torch.full((len(rows) * MB,), len(rows) % 100, dtype=torch.uint8)

    def stream(self, rows):
        parts = []
        for _ in range(4):
            parts.append(self(rows[: len(rows) // 4]))
            yield int(parts[-1][-1])


def serve(megabytes):
    output = model(torch.ones(megabytes))
    time.sleep(0.005)
    assert output[0] == output[-1] == megabytes % 100


def read_some(megabytes, steps):
    stream = model.stream(torch.ones(megabytes))
    assert [next(stream) for _ in range(steps)] == [megabytes // 4 % 100] * steps


async def handle(megabytes):
    async with memory.request(megabytes):
        await asyncio.to_thread(serve, megabytes)


async def client(draw, threads):
    loop = asyncio.get_running_loop()
    for _ in range(8):
        megabytes = draw.randint(60, 140) if draw.random() < 0.25 else draw.randint(4, 20)
        match draw.randrange(4):
            case 0:
                await loop.run_in_executor(threads, serve, megabytes)
            case 1:
                await loop.run_in_executor(threads, read_some, megabytes, draw.randint(3, 4))
            case 2:
                await handle(megabytes)
            case 3:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(handle(megabytes), draw.uniform(0, 0.05))


async def work(seed):
    with ThreadPoolExecutor(6) as threads:
        await asyncio.gather(*(client(random.Random(f"{seed} {n}"), threads) for n in range(6)))


def start_worker(seed):
    if (process := os.fork()) == 0:
        asyncio.run(work(seed))
        os._exit(0)
    return process


limit = held_by([os.getpid()]) + ROOM
options = {"memory_limit": "100%", "container_memory": limit, "service": str(os.getpid())}
model = memplan.enable(Model(), methods="stream", **options)
memory = memplan.memory_of(model)

draw = random.Random(sys.argv[1])
seeds = [draw.random() for _ in range(WORKERS * GENERATIONS)]
workers, statuses, peak = [], [], 0
victim, kill_at = None, None
while seeds or workers:
    while seeds and len(workers) < WORKERS:
        workers.append(start_worker(seeds.pop()))
        if len(seeds) == WORKERS:
            victim, kill_at = workers[-1], time.monotonic() + draw.uniform(0.05, 0.3)
    if victim in workers and time.monotonic() > kill_at:
        os.kill(victim, signal.SIGKILL)
    peak = max(peak, held_by([os.getpid(), *workers]))
    process, status = os.waitpid(-1, os.WNOHANG)
    if process:
        workers.remove(process)
        statuses += [] if process == victim else [status]
print(json.dumps({"limit": limit, "peak": peak, "statuses": statuses, "room": ROOM}))
