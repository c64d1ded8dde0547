"""Reads a job and its orders, and replies to each."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from memplan._enable import disable, enable
from memplan._library import LIBRARY_FOLDER
from memplan._worker.server import Server
from memplan._worker.sizer import Sizer
from memplan._worker.stream import Job, JobError, Requests, call, load_model
from memplan._wrap import memory_of

_CHANNEL = 3
_MAX_TRACING_RUNS = 8
_MAX_TRACE_EVENTS = 2_000_000


def _reply(message: Any) -> None:
    with open(_CHANNEL, "w", closefd=False) as channel:
        print(json.dumps(message), file=channel)


def _describe_process(job: Job) -> dict[str, Any]:
    facts = ctypes.CDLL(str(LIBRARY_FOLDER / "libmemplan_malloc_facts.so"))
    facts.memplan_malloc_library.restype = ctypes.c_char_p
    facts.memplan_malloc_never_purges.restype = ctypes.c_bool
    facts.memplan_malloc_serves_tensors.restype = ctypes.c_bool
    return {
        "malloc": os.fsdecode(facts.memplan_malloc_library()),
        "never_purges": job["checks_purging"] and facts.memplan_malloc_never_purges(),
        "serves_tensors": facts.memplan_malloc_serves_tensors(),
        "threads": torch.get_num_threads(),
        "libtorch": torch.__version__,
    }


def _serve(job: Job, orders: Iterator[Any]) -> None:
    model = load_model(job)
    requests = Requests(job, model)
    requests.prepare_stream()
    _reply(_describe_process(job))
    server = Server(model, requests, job["workers"])
    for order in orders:
        if job["use_memplan"] and memory_of(model) is None:
            enable(model)
        memory = memory_of(model) if job["use_memplan"] else None
        if order["do"] == "serve":
            _reply(server.serve(order["first"], order["count"], order["hash"]))
            continue
        if memory is None:
            _reply({})
            continue
        memory.wait_for_plans()
        if order["do"] == "stats":
            findings = [f"{finding.cause} {finding.advice}" for finding in memory.explain()]
            _reply({"stats": asdict(memory.stats()), "findings": findings})
        else:
            _reply(memory._memory.plan_text())


def _trace(job: Job, _orders: Iterator[Any]) -> None:
    """A plan comes once two runs agree, and holds their trace."""
    model = enable(load_model(job), max_trace_events=_MAX_TRACE_EVENTS, log_level="off")
    request, memory = Requests(job, model).largest(), memory_of(model)
    assert memory is not None
    for _ in range(_MAX_TRACING_RUNS):
        call(model, request)
        memory.wait_for_plans()
        if (stats := memory.stats()).runs_replayed > 0:
            break
    if stats.plans == 0:
        raise JobError(f"there is no trace. {' '.join(found.cause for found in memory.explain())}")
    _reply({"settled": stats.deviations == 0, "plans": memory._memory.plan_text()})


def _size(job: Job, orders: Iterator[Any]) -> None:
    _reply({"threads": torch.get_num_threads()})
    next(orders)
    model = disable(load_model(job))
    sizer = Sizer(model, Requests(job, model))
    _reply({})
    for order in orders:
        _reply(sizer.carry_out(order))


def main() -> None:
    orders = map(json.loads, sys.stdin.buffer)
    job = next(orders)
    if job["threads"] > 0:
        torch.set_num_threads(job["threads"])
    torch.manual_seed(job["seed"])
    try:
        with torch.no_grad():
            {"serve": _serve, "trace": _trace, "size": _size}[job["task"]](job, orders)
    except JobError as error:
        _reply({"error": str(error)})
