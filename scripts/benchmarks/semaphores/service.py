"""One arm's service, and the clients that measure it."""

import math
import os
import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from statistics import median
from typing import Any

import torch

from benchmarks.limit.clients import send_all
from benchmarks.limit.turns import Turns
from benchmarks.semaphores.loads import Around, Load, digest_of

Serve = Callable[[bool, Any], int]  # The flag says that the request is small.


def start(load: Load, arm: str, workers: int = 1) -> Serve:
    """memplan takes its limit from the environment. All arms warm up on the same four requests."""
    torch.set_num_threads(load.threads)
    model, work = load.start()
    around: Around = lambda *sizes: nullcontext()  # noqa: E731
    if arm == "memplan":
        import memplan  # The peers never load it.

        memory = memplan.memory_of(memplan.enable(model))
        assert memory is not None
        around = memory.request
    turns = math.ceil(len(os.sched_getaffinity(0)) / load.threads / workers)
    large = Turns(1 << 20 if arm == "memplan" else turns)
    small = Turns(1) if arm == "two lanes" else large

    def serve(is_small: bool, task: Any) -> int:
        with (small if is_small else large).take(), torch.inference_mode():
            return digest_of(work(task, around))

    draw = random.Random("warm-up")
    for is_small in True, True, False, True:
        serve(is_small, load.make_input(draw, is_small))
    return serve


def measure(serve: Serve, requests: list[tuple[bool, Any]]) -> dict[str, Any]:
    small_seconds = []

    def send(request: tuple[bool, Any]) -> int:
        began = time.perf_counter()
        digest = serve(*request)
        if request[0]:
            small_seconds.append(time.perf_counter() - began)
        return digest

    return send_all(send, requests, clients=16) | {"small": median(small_seconds)}
