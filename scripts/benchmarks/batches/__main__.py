"""One measurement in this process. It prints lines of JSON."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from benchmarks.batches.models import LOADS, MIXING_ROWS, Inputs
from benchmarks.costs.service import status_bytes

PARTS_BY_HAND = (2, 4, 8, 16, 32)
ROOM = 200 << 20
# Longer than the KMP_BLOCKTIME that the arms get, so the arm before has stopped spinning.
PAUSE_SECONDS = 0.03


def reply(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def seconds_of(call: Callable[..., object], *inputs: object) -> float:
    start = time.perf_counter()
    call(*inputs)
    return time.perf_counter() - start


def forget_peak() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("RssAnon")


def peak_bytes() -> int:
    return status_bytes("VmHWM") - status_bytes("RssFile")


def by_hand(model: Any, inputs: Inputs, part: int) -> Any:
    starts = range(0, len(inputs[0]), part)
    outputs = [model(*(rows[start : start + part] for rows in inputs)) for start in starts]
    if isinstance(outputs[0], list):
        return [row for output in outputs for row in output]
    return tree_map(lambda *parts: torch.cat(parts), *outputs)


def fastest_part(model: Any, inputs: Inputs) -> int:
    sample = tuple(rows[: max(PARTS_BY_HAND)] for rows in inputs)

    def seconds_with(part: int) -> float:
        model(*(rows[:part] for rows in sample))
        return seconds_of(by_hand, model, sample, part)

    return min((part for part in PARTS_BY_HAND if part < len(inputs[0])), key=seconds_with)


def difference(output: Any, whole: Any) -> float:
    """The largest, as a share of its tensor's largest value."""
    pairs = zip(tree_leaves(output), tree_leaves(whole), strict=True)
    return max(float((a - b).abs().max() / b.abs().max()) for a, b in pairs if b.any())


def take_turns(name: str, arm: str, rounds: str) -> None:
    """It waits for the rows of a part by hand. The whole arm then replies with the fastest."""
    load = LOADS[name]
    model, inputs = load.make_model(), load.make_inputs(load.rows)
    if is_enabled := arm.startswith("memplan"):
        import memplan  # The peers never load it.
    reply()
    part = int(input())

    def serve() -> Any:
        return by_hand(model, inputs, part) if arm == "by hand" else model(*inputs)

    idle = forget_peak()
    if is_enabled:
        memplan.enable(model, split_batches="auto")
    first_seconds = seconds_of(serve)
    first_peak = peak_bytes()
    if arm == "whole":
        reply(part=fastest_part(model, inputs))
    serve()  # Not timed: tcmalloc's next call after the trials faults its pages in again.
    reply()
    reply()
    for _ in range(int(rounds)):
        input()
        time.sleep(PAUSE_SECONDS)
        reply(seconds=seconds_of(serve))
    # The whole arm has since tried parts, which must not count against it.
    growth = (first_peak if arm == "whole" else peak_bytes()) - idle
    if not is_enabled:
        return reply(growth=growth, first_seconds=first_seconds)
    memory: Any = memplan.memory_of(model)
    parts, output = memory.stats().runs // (2 + int(rounds)), serve()
    share = difference(output, memplan.disable(model)(*inputs))
    reply(growth=growth, first_seconds=first_seconds, parts=parts, difference=share)


def first_request(name: str, row_bytes: str) -> None:
    """The limit leaves ROOM beside the batch, and the whole batch needs ten times the limit."""
    import memplan

    load = LOADS[name]
    model = load.make_model()
    input_bytes = sum(tensor.nbytes for tensor in tree_leaves(load.make_inputs(1)))
    rows = 10 * (status_bytes("RssAnon") + ROOM) // (int(row_bytes) - 10 * input_bytes) + 1
    limit = status_bytes("RssAnon") + ROOM + rows * input_bytes
    memplan.enable(model, memory_limit=limit, split_batches="auto")
    forget_peak()
    model(*load.make_inputs(rows))
    reply(rows=rows, limit=limit, needs=rows * int(row_bytes), peak=peak_bytes())


def row_need(name: str) -> None:
    from benchmarks.prediction import truth

    model, rows = LOADS[name].make_model(), 16
    reply(bytes=truth.measure(model, LOADS[name].make_inputs(rows)).peak // rows)


def largest(name: str) -> None:
    import memplan

    load = LOADS[name]
    model = load.make_model()
    limit = status_bytes("RssAnon") + ROOM
    memory: Any = memplan.memory_of(memplan.enable(model, memory_limit=limit))
    for rows in (2, 2, 3, 4, 5):
        model(*load.make_inputs(rows))
        memory.wait_for_plans()

    def make_meta(rows: int) -> Inputs:
        with torch.device("meta"):
            return load.make_inputs(rows)

    def outcome(rows: int) -> str:
        try:
            model(*load.make_inputs(rows))
        except memplan.MemoryLimitError as error:
            return f"refused: {error.reason}"
        return "served"

    forget_peak()
    if (rows := memory.largest(make_meta, at_most=4096)) is None:
        return reply(rows=None)
    more = max(round(1.2 * rows), rows + 1)
    outcomes = {"outcome": outcome(rows), "outcome_of_more": outcome(more)}
    reply(rows=rows, more=more, **outcomes, headroom=limit - peak_bytes())


def mixing_rows() -> None:
    import memplan

    rows = torch.randn(256, 64, 64)
    for name, make_model in MIXING_ROWS.items():
        model = make_model().eval()
        whole = model(rows)
        output = memplan.enable(model, split_batches="1M", log_level="off")(rows)
        memory: Any = memplan.memory_of(model)
        causes = [one.cause for one in memory.explain().findings if one.kind == "not_split"]
        reply(name=name, runs=memory.stats().runs, difference=difference(output, whole), why=causes)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    measurements: dict[str, Callable[..., None]] = {
        one.__name__: one for one in (take_turns, first_request, row_need, largest, mixing_rows)
    }
    measurements[sys.argv[1]](*sys.argv[2:])
