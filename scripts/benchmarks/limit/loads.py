"""Traffic with heavy-tailed sizes. Inputs are views of one buffer, so clients allocate nothing."""

import math
import random
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.workloads import eager_attention_bert, sound, tokens, wav2vec2

TAIL_EXPONENT = 1.2  # Of a Pareto distribution. One request in 15 is ten times the smallest.


@dataclass(frozen=True)
class Source:
    """One model's requests, from one free size."""

    file: str
    smallest: int
    largest: int

    def shape(self, size: int, draw: random.Random) -> tuple[int, ...]:
        if self.file == "mobilenet_v2.pt":
            return 1, 3, size, size - draw.randrange(size // 8)
        return 1, size

    def values(self) -> torch.Tensor:
        if self.file == "attention.pt":
            return tokens(1, self.largest)[0].flatten()
        return torch.randn(3 * self.largest**2 if self.file == "mobilenet_v2.pt" else self.largest)


VISION = Source("mobilenet_v2.pt", 96, 1200)
ATTENTION = Source("attention.pt", 128, 1536)
AUDIO = Source("audio.pt", 64_000, 1_000_000)
LOADS = {
    "vision": ((VISION,), 240),
    "attention": ((ATTENTION,), 200),
    "audio": ((AUDIO,), 80),
    "vision+attention": ((VISION, ATTENTION), 200),
}


def requests_of(load: str, seed: int) -> list[tuple[int, tuple[int, ...]]]:
    """For each, the index of its source and its shape. The sizes are the same for any seed."""
    sources, count = LOADS[load]
    draw = random.Random(seed)
    requests = []
    for rank in range(count):
        source = sources[rank % len(sources)]
        size = source.smallest * ((rank + 0.5) / count) ** (-1 / TAIL_EXPONENT)
        size = min(size, source.largest - rank)
        requests.append((rank % len(sources), source.shape(math.floor(size), draw)))
    draw.shuffle(requests)
    return requests


def export(zoo: Path) -> None:
    """Adds the models that the zoo lacks."""
    for source, make, sample in (
        (ATTENTION, eager_attention_bert, tokens(1, 16)),
        (AUDIO, wav2vec2, sound(1, 8000)),
    ):
        if not (zoo / source.file).exists():
            torch.manual_seed(0)
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                torch.jit.save(torch.jit.trace(make(), sample), zoo / source.file)
