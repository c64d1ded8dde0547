"""Programs that allocate much more than they write."""

import torch

from benchmarks.costs.programs.layers import inputs, weights
from benchmarks.costs.service import Service


def key_value_cache(service: Service) -> None:
    """A cache with room for 8,192 positions, of which a request writes 16."""
    model, x = service.model(), torch.randn(2, 16, 16, 64)

    def request() -> torch.Tensor:
        caches = [torch.empty(2, 16, 8192, 64) for _ in range(12)]
        for layer, cache in enumerate(caches):
            cache[:, :, :16] = x + layer
        return torch.stack([cache[:, :, :16].mean(2) for cache in caches])

    for _ in service.requests(100):
        with model.run(x):
            service.check(request())


def strided_writes(service: Service) -> None:
    """A batch padded to the longest length allowed: one page in sixteen is written."""
    model, x, w = service.model(), inputs(4096), weights(200)

    def request() -> torch.Tensor:
        padded = torch.empty(len(x), 16384)
        padded[:, : len(w)] = x * w
        return padded[:, : len(w)].mean(0)

    for _ in service.requests(60):
        with model.run(x):
            service.check(request())


def dense_or_sparse(service: Service) -> None:
    """Four experts have room for every row. Each request sends nearly all rows to one of them."""
    model, x, w = service.model(), inputs(40_000), weights()

    def request(favourite: int) -> torch.Tensor:
        buffers = [torch.empty(len(x), len(w)) for _ in range(4)]
        counts = [len(x) - 48 if expert == favourite else 16 for expert in range(4)]
        filled = [
            torch.mul(part, w, out=buffer[: len(part)])
            for part, buffer in zip(x.split(counts), buffers, strict=True)
        ]
        return torch.stack([part.mean(0) for part in filled])

    for _ in service.requests(40):
        with model.run(x):
            service.check(request(service.random.randrange(4)))


def sparse_sessions(service: Service) -> None:
    """Each session keeps a cache. The warm-up fills it, and the twelve open sessions hardly do."""
    model, rows, w = service.model(), inputs(40_000), weights()
    sessions: list[torch.Tensor] = []

    def request(x: torch.Tensor) -> torch.Tensor:
        cache = torch.empty(len(rows), len(w))
        return torch.mul(x, w, out=cache[: len(x)])

    for index in service.requests(600):
        warming_up = index < 5
        x = rows if warming_up else rows[: service.random.randint(16, 512)]
        with model.run(x):
            sessions.append(request(x))
        if warming_up or len(sessions) > 12:
            service.check(sessions.pop(0).mean(0))


PROGRAMS = key_value_cache, strided_writes, dense_or_sparse, sparse_sessions
