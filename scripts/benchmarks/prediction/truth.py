"""What a request really holds, from PyTorch's profiler and with no help from memplan."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch

ALIGNMENT = 64


class Truth(NamedTuple):
    peak: int  # With outputs.
    bound: int  # Without them, and with each size aligned.


def _memory_events(events: Iterable[Any]) -> Iterator[tuple[int, int, int]]:
    for event in events:
        if event.name == "[memory]":
            yield event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size
        yield from _memory_events(event.children)


def measure(model: Callable[..., Any], inputs: tuple[Any, ...]) -> Truth:
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        output = model(*inputs)
    del output
    results: Any = profile.kineto_results
    changes: list[int] = []
    live: dict[int, int] = {}  # By address: the place in `changes`.
    for _, address, size in sorted(_memory_events(results.experimental_event_tree())):
        if size > 0:
            live[address] = len(changes)
        if size > 0 or live.pop(address, None) is not None:
            changes.append(size)
    outputs = set(live.values())
    slots = (
        (abs(size) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT * (1 if size > 0 else -1)
        for place, size in enumerate(changes)
        if place not in outputs
    )
    return Truth(max(accumulate(changes)), max(accumulate(slots)))
