"""What a program is served and measured by. It is the same code in every arm."""

import itertools
import os
import random
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.costs.arms import Result

WARM_UP_RUNS = 3
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


class Model:
    """One model's requests, from any thread. In memplan's arm they are runs of one ModelMemory."""

    def __init__(self, service: "Service", planned: bool) -> None:
        self._service = service
        self._finished = itertools.count(1)
        self.memory = None
        if planned:
            import memplan  # The peers never load it.

            self.memory = memplan.ModelMemory()

    @contextmanager
    def run(self, *inputs: object) -> Iterator[None]:
        with self.memory.run(*inputs) if self.memory else nullcontext():
            try:
                yield
            finally:
                self._service.sample_addresses()  # While the run still holds its arena.
        if self.memory and next(self._finished) == WARM_UP_RUNS:
            self.memory.wait_for_plans()


class Service:
    def __init__(self, planned: bool) -> None:
        torch.manual_seed(0)
        self.random = random.Random(0)
        self._planned = planned
        self._models: list[Model] = []
        self._checksums: list[int] = []
        self._addresses: list[int] = []
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def model(self) -> Model:
        self._models.append(Model(self, self._planned))
        return self._models[-1]

    def requests(self, count: int) -> range:
        """Starts the measurement, so call it once, with the inputs, weights and models made."""
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM to the present RSS.
        self._first_rss = status_bytes("VmRSS")
        self._first_addresses = status_bytes("VmSize")
        self._started = time.process_time()
        return range(count)

    def check(self, *tensors: torch.Tensor) -> None:
        """Adds results to the digest, in any order.

        Check a kept tensor as late as can be, so that a later request's write to it shows.
        """
        for tensor in tensors:
            self._checksums.append(zlib.crc32(tensor.detach().contiguous().numpy().data))

    def sample_addresses(self) -> None:
        self._addresses.append(int(os.pread(self._statm, 64, 0).split()[0]) * PAGE_BYTES)

    def result(self) -> Result:
        if not self._checksums:
            raise RuntimeError("the program checked no result")
        half = self._addresses[: len(self._addresses) // 2]
        memory = self._models[0].memory
        return Result(
            peak_rss=status_bytes("VmHWM") - self._first_rss,
            addresses_at_half=max(half) - self._first_addresses,
            addresses_at_end=max(self._addresses) - self._first_addresses,
            cpu_seconds=time.process_time() - self._started,
            digest=sum(self._checksums),
            stats=asdict(memory.stats()) if memory else None,
        )
