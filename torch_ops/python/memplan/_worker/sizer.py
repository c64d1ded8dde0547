"""Carries out the orders of memplan size. A request is a list of shapes, or the index of a file."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from memplan._memory import ModelMemory, memory_for
from memplan._worker.stream import JobError, Request, Requests, call, tensors_in


class Sizer:
    def __init__(self, model: torch.nn.Module, requests: Requests) -> None:
        self._model, self._requests = model, requests
        self._memory = memory_for(model, {})
        self._probes = ModelMemory(log_level="off")  # Their shapes may be far from those served.
        self._workers = [ThreadPoolExecutor(1)]

    def carry_out(self, order: dict[str, Any]) -> dict[str, Any]:
        if order["do"] == "add_worker":
            self._workers.append(ThreadPoolExecutor(1))
            return {}
        if order["do"] == "measure":
            self._memory.trim()
            return {}
        if order["do"] == "predict":
            request = self._request(order["request"], "meta")
            need = self._memory.predict(*request.inputs, **request.named)
            inputs = sum(tensor.nbytes for tensor in tensors_in(request))
            return {"inputs": str(request), "bytes": None if need is None else need + inputs}
        # They take turns, so that each has caches and a heap of its own, as in a service.
        self._workers.append(self._workers.pop(0))
        memory = self._probes if order["do"] == "probe" else self._memory
        return self._workers[0].submit(self._run, memory, order["request"]).result()

    def _request(self, given: Any, device: str) -> Request:
        if isinstance(given, int):
            return self._requests.at(given)
        return self._requests.with_shapes(given, device)

    def _run(self, memory: ModelMemory, given: Any) -> dict[str, Any]:
        request, start = self._request(given, "cpu"), time.perf_counter()
        try:
            with torch.no_grad(), memory.run(*request.inputs, **request.named):
                _outlives_the_run = call(self._model, request)
        except JobError as error:
            is_within = isinstance(given, int) or self._requests.is_within_ranges(given)
            return {"failure": str(error), "is_within_ranges": is_within}
        seconds = time.perf_counter() - start
        memory.wait_for_plans()
        # Probes only grow, so the pool's peak is the latest one's.
        return {"seconds": seconds, "bytes": memory.stats().pool_peak_bytes}
