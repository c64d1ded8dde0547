"""Python processes that take turns, so that the machine's drift cancels out."""

import json
import random
import subprocess
from collections.abc import Mapping
from statistics import geometric_mean, quantiles
from typing import Any

Process = subprocess.Popen[str]


def reply_of(process: Process) -> Any:
    assert process.stdout is not None
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"{process.args!r} ended early")
    return json.loads(line)


def take_turns(processes: Mapping[str, Process], rounds: int) -> dict[str, list[Any]]:
    """Each replies once when it is ready, once to each line, and once more at its end."""
    for process in processes.values():
        reply_of(process)
    replies: dict[str, list[Any]] = {name: [] for name in processes}
    for turn in range(rounds):
        for name in random.Random(turn).sample(list(processes), len(processes)):
            print(file=processes[name].stdin, flush=True)
            replies[name].append(reply_of(processes[name]))
            if turn == rounds - 1:
                replies[name].append(reply_of(processes[name]))
                processes[name].communicate()
    return replies


def time_over(own: list[Any], other: list[Any]) -> str:
    """The geometric mean over turns, with the quartiles."""
    ratios = [a["seconds"] / b["seconds"] for a, b in zip(own[:-1], other[:-1], strict=True)]
    low, _, high = quantiles(ratios)
    return f"{geometric_mean(ratios):.2f} ({low:.2f}-{high:.2f})"
