"""Drains a crowd of waiters once for each line that it reads, and replies with the time taken."""

import argparse
import asyncio
import json
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.bench import SERVICE_TIMEOUT_SECONDS
from benchmarks.costs.service import status_bytes

TENSOR_BYTES = 100 << 20
SETTLING_SECONDS = 0.1  # For the last to arrive to begin its wait.

Admission = Callable[[], Any]  # It gives what a request enters.


def tensor() -> torch.Tensor:
    """There is room for one of these at a time."""
    return torch.empty(TENSOR_BYTES, dtype=torch.uint8)


def work(written_bytes: int) -> None:
    tensor()[:written_bytes].fill_(1)


def drain_threads(admission: Admission, count: int, written_bytes: int) -> float:
    arrived, ends = threading.Semaphore(0), []

    def request() -> None:
        arrived.release()
        with admission():
            work(written_bytes)
        ends.append(time.perf_counter())

    threads = [threading.Thread(target=request) for _ in range(count)]
    with admission():
        held = tensor()
        for thread in threads:
            thread.start()
            arrived.acquire()
        time.sleep(SETTLING_SECONDS)
        del held
        start = time.perf_counter()
    for thread in threads:
        thread.join()
    return time_to_drain(start, ends, count)


async def drain_coroutines(admission: Admission, count: int, written_bytes: int) -> float:
    may_arrive, ends = asyncio.Event(), []

    async def request() -> None:
        await may_arrive.wait()
        async with admission():
            work(written_bytes)
        ends.append(time.perf_counter())

    # A task that was made inside a request would join it.
    tasks = [asyncio.create_task(request()) for _ in range(count)]
    async with admission():
        held = tensor()
        may_arrive.set()
        await asyncio.sleep(0)
        await asyncio.sleep(SETTLING_SECONDS)
        del held
        start = time.perf_counter()
    await asyncio.gather(*tasks)
    return time_to_drain(start, ends, count)


def time_to_drain(start: float, ends: list[float], count: int) -> float:
    if (waited := sum(end > start for end in ends)) != count:
        raise RuntimeError(f"only {waited} of {count} requests waited and were then served")
    return max(ends) - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiters", description=__doc__)
    parser.add_argument("arm", choices=("memplan", "semaphore"))
    parser.add_argument("kind", choices=("threads", "coroutines"))
    parser.add_argument("count", type=int)
    parser.add_argument("written_bytes", type=int, help="by each request")
    parser.add_argument("rounds", type=int)
    arguments = parser.parse_args()
    are_threads = arguments.kind == "threads"
    semaphore = threading.Semaphore() if are_threads else asyncio.Semaphore()
    memory = None
    if arguments.arm == "memplan":
        import memplan  # The peer never loads it.

        memory = memplan.ModelMemory(memory_limit=status_bytes("RssAnon") + TENSOR_BYTES * 19 // 10)

    def admission() -> Any:
        return memory.request(TENSOR_BYTES) if memory else semaphore

    with asyncio.Runner() as loop:

        def drain(count: int) -> float:
            signal.alarm(SERVICE_TIMEOUT_SECONDS)  # A hang ends the process.
            if are_threads:
                return drain_threads(admission, count, arguments.written_bytes)
            return loop.run(drain_coroutines(admission, count, arguments.written_bytes))

        drain(10)
        print("{}", flush=True)
        for _ in range(arguments.rounds):
            sys.stdin.readline()
            print(json.dumps({"seconds": drain(arguments.count)}), flush=True)
        print("{}", flush=True)


if __name__ == "__main__":
    main()
