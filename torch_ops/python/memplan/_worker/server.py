"""One arm of a comparison: threads that take requests from a stream, as a service's would."""

import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from memplan._worker.stream import Requests, call, hash_output


class Server:
    def __init__(self, model: torch.nn.Module, requests: Requests, workers: int) -> None:
        self._model, self._requests, self._workers = model, requests, workers
        self._others = ThreadPoolExecutor(max(workers - 1, 1))

    def serve(self, first: int, count: int, hashes_outputs: bool) -> dict[str, Any]:
        """Hashing the outputs is not timed, but is slow."""
        seconds, hashes = [0.0] * count, [0] * count * hashes_outputs
        indices, together = iter(range(count)), threading.Barrier(self._workers)

        @torch.no_grad()
        def take_requests() -> None:
            together.wait()
            for index in indices:
                request = self._requests.at(first + index)
                start = time.perf_counter()
                output = call(self._model, request)
                if not hashes_outputs:
                    output = None  # Freeing the output is part of a request.
                seconds[index] = time.perf_counter() - start
                if hashes_outputs:
                    hashes[index] = hash_output(output)

        before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
        cpu_start = time.process_time()
        others = [self._others.submit(take_requests) for _ in range(self._workers - 1)]
        take_requests()
        for other in others:
            other.result()
        wall_seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        return {
            "wall_seconds": wall_seconds,
            "cpu_seconds": time.process_time() - cpu_start,
            "faults": after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt,
            "seconds": seconds,
            "hashes": hashes,
        }
