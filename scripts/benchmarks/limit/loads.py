"""Traffic with heavy-tailed sizes. Inputs are views of one buffer, so clients allocate nothing."""

import math
import random
import warnings
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import torch

from benchmarks.workloads import eager_attention_bert, sound, tokens, wav2vec2


@dataclass(frozen=True)
class Source:
    """One model's requests, from one free size that is lognormal."""

    file: str
    median: int
    largest: int

    def sizes(self, count: int) -> list[int]:
        """Evenly spaced quantiles, so that every seed has the same work to do."""
        scores = [NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)]
        spread = math.log(self.largest / self.median) / scores[-1]
        return [int(self.median * math.exp(spread * score)) for score in scores]

    def shape(self, size: int, draw: random.Random) -> tuple[int, ...]:
        if self.file == "mobilenet_v2.pt":
            return 1, 3, size, size - draw.randrange(4)
        return 1, size

    def values(self) -> torch.Tensor:
        if self.file == "attention.pt":
            return tokens(1, self.largest)[0].flatten()
        return torch.randn(3 * self.largest**2 if self.file == "mobilenet_v2.pt" else self.largest)


VISION = Source("mobilenet_v2.pt", 180, 1000)
ATTENTION = Source("attention.pt", 140, 1280)
AUDIO = Source("audio.pt", 40_000, 640_000)
LOADS = {  # With the number of requests to each model.
    "vision": ((VISION,), 400),
    "attention": ((ATTENTION,), 600),
    "audio": ((AUDIO,), 150),
    "vision+attention": ((VISION, ATTENTION), 250),
}


def requests_of(load: str, seed: int) -> list[tuple[int, tuple[int, ...]]]:
    """For each, the index of its source and its shape."""
    sources, count = LOADS[load]
    draw = random.Random(seed)
    requests = [
        (index, source.shape(size, draw))
        for index, source in enumerate(sources)
        for size in source.sizes(count)
    ]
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
