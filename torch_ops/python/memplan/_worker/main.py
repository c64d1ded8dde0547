"""Reads a job and its orders, and replies to each."""

import gc
import json
import os
import resource
import signal
import sys
import threading
import time
from array import array
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import torch

from memplan import ModelMemory, disable, enable, memory_of
from memplan._record import RECORD
from memplan._splitter import Splitter
from memplan._worker.model import (
    ArgumentSource,
    Job,
    JobError,
    cause_of,
    dump_output,
    hash_output,
    load_model,
    tensors_in,
)

Reply = dict[str, Any]

_REPLY_CHANNEL = 3


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


class Worker:
    """Has a method for each order, which takes the order's other members as its arguments."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # Each thread lives on after an order, so it keeps its caches and its heap.
        self._threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))

    @property
    def _memory(self) -> ModelMemory:
        memory = memory_of(self._model)
        assert memory is not None
        memory.wait_for_plans()
        return memory

    @property
    def _splitter(self) -> Splitter | None:
        record = vars(self._model).get(RECORD)
        return record.splitter if record is not None else None

    def describe(self, pairs: int, bytes: int) -> Reply:
        held = [
            (torch.empty(bytes, dtype=torch.int8), array("b", [0]) * bytes) for _ in range(pairs)
        ]
        return {
            "threads": torch.get_num_threads(),
            "libtorch": torch.__version__,
            "addresses": [(tensor.data_ptr(), block.buffer_info()[0]) for tensor, block in held],
        }

    def load(self) -> None:
        self._model = load_model(self._job)
        self._source = ArgumentSource(self._job, self._model)

    def values(self, elements: list[int]) -> None:
        self._source.make_values(elements)

    def enable(self, afresh: bool) -> Reply:
        if memory_of(disable(self._model) if afresh else self._model) is None:
            enable(self._model)
        elif afresh:
            raise JobError("the model has an embedded plan. Give the original model")
        return {"splits_batches": self._splitter is not None}

    def serve(self, requests: list[Any], threads: list[int], hash: bool) -> Reply:
        seconds, hashes = [0.0] * len(requests), [0] * len(requests) * hash
        untaken, together = enumerate(requests), threading.Barrier(len(threads))
        failures = []

        @torch.no_grad()
        def take_requests() -> None:
            together.wait()
            for index, request in untaken:
                inputs, named = self._source.arguments_of(request)
                start = time.perf_counter()
                try:
                    output = self._model(*inputs, **named)
                except Exception as error:
                    failures.append({"error": cause_of(error), "request": request})
                if failures:
                    return
                if hash:
                    hashes[index] = hash_output(output)
                del output  # Freeing the output is part of a request.
                seconds[index] = time.perf_counter() - start

        faults, cpu_start, start = _page_faults(), time.process_time(), time.perf_counter()
        others = [self._threads[number].submit(take_requests) for number in threads if number > 0]
        if threads[0] == 0:
            take_requests()
        for other in others:
            other.result()
        if failures:
            return failures[0]
        return {
            "wall_seconds": time.perf_counter() - start,
            "cpu_seconds": time.process_time() - cpu_start,
            "faults": _page_faults() - faults,
            "seconds": seconds,
            "hashes": hashes,
        }

    def dump(self, request: Any, path: str) -> None:
        inputs, named = self._source.arguments_of(request)
        dump_output(self._model(*inputs, **named), path)

    def stats(self) -> Reply:
        findings = [f"{finding.cause} {finding.advice}" for finding in self._memory.explain()]
        return {"stats": asdict(self._memory.stats()), "findings": findings}

    def save(self, path: str) -> None:
        self._memory.save(path)

    def predict(self, request: Any) -> Reply:
        arguments = self._source.arguments_of(request, is_meta=True)
        memory, splitter, call = self._memory, self._splitter, (arguments.inputs, arguments.named)
        tensors = tensors_in(arguments)
        shapes = (f"{one.dtype}:{','.join(map(str, one.shape))}" for one in tensors)
        return {
            "inputs": " ".join(shapes).replace("torch.", "").replace("float32:", ""),
            "input_bytes": sum(one.numel() * one.element_size() for one in tensors),
            "bytes": splitter.predict(call) if splitter else memory._native.predict(*call),
        }

    def trim(self) -> None:
        self._memory.trim()

    def weigh(self) -> Reply:
        """The state has quantised weights too. Tied weights count once."""
        tensors = tensors_in([self._model.state_dict(), *self._model.buffers()])
        dense = (one.untyped_storage() for one in tensors if one.layout == torch.strided)
        return {"bytes": sum({one.data_ptr(): one.nbytes() for one in dense}.values())}

    def fork(self) -> Reply:
        """A collection writes to Python's objects, so the child gets copies of their pages."""
        if (child := os.fork()) == 0:
            gc.collect()
            os.kill(os.getpid(), signal.SIGSTOP)
            os._exit(0)
        os.waitpid(child, os.WUNTRACED)
        return {"pid": child}


def main() -> None:
    messages = map(json.loads, sys.stdin.buffer)
    job = next(messages)
    if job["threads"] > 0:
        torch.set_num_threads(job["threads"])
    torch.manual_seed(job["seed"])
    worker = Worker(job)
    with torch.no_grad(), open(_REPLY_CHANNEL, "w") as replies:
        for order in messages:
            try:
                reply = getattr(worker, order.pop("do"))(**order)
            except JobError as error:
                reply = {"error": str(error)}
            print(json.dumps(reply), file=replies, flush=True)
