"""Programs with very many tensors, or with sizes that change."""

import torch

from benchmarks.costs.programs.layers import inputs, pooled, weights
from benchmarks.costs.service import Service


def many_live_tensors(service: Service) -> None:
    """10,000 live tensors of 16 KB in each request."""
    model, x = service.model(), torch.randn(4096)

    def request() -> None:
        tensors = [x + index for index in range(10_000)]
        service.check(*tensors[::500])

    for _ in service.requests(12):
        with model.run(x):
            request()


def many_tiny_tensors(service: Service) -> None:
    """A Python loop over about 10,000 detections, with tensors of 16 bytes."""
    model, boxes = service.model(), torch.randn(11_000, 4)

    def request(x: torch.Tensor) -> torch.Tensor:
        return torch.stack([(box * 2).relu() for box in x])

    for _ in service.requests(12):
        x = boxes[: service.random.randint(9000, len(boxes))]
        with model.run(x):
            service.check(request(x))


def growing_cache(service: Service) -> None:
    """Each request is a decoding step, which appends to every layer's cache with torch.cat."""
    model, x = service.model(), torch.randn(16, 8, 1, 64)
    caches = [x] * 6
    for step in service.requests(200):
        with model.run(x, caches):
            caches = [torch.cat([cache, x + step], dim=2) for cache in caches]
    service.check(*caches)


def resized_buffer(service: Service) -> None:
    """A request appends a random number of chunks to a buffer, which it doubles with resize_."""
    model, x, w = service.model(), inputs(250), weights()

    def request(chunks: int) -> torch.Tensor:
        buffer = torch.empty(1, len(x), len(w))
        for index in range(chunks):
            if index == len(buffer):
                buffer.resize_(2 * index, len(x), len(w))
            buffer[index] = x * w + index
        return buffer[:chunks].mean((0, 1))

    for _ in service.requests(40):
        with model.run(x):
            service.check(request(service.random.randint(1, 160)))


def data_dependent_sizes(service: Service) -> None:
    """Inputs have one shape, and a threshold picks between a few of their rows and all."""
    model, x, w = service.model(), torch.rand(30_000, 1), weights()
    for _ in service.requests(150):
        share = service.random.uniform(0.1, 1) ** 4 + 0.001
        with model.run(x):
            service.check(pooled(x[x[:, 0] < share], w))


def huge_and_tiny(service: Service) -> None:
    """Requests of 150 MB and of 50 KB take turns, and every output is kept."""
    model, huge, tiny, w = service.model(), inputs(50_000), inputs(16), weights()
    outputs = []
    for index in service.requests(24):
        x = tiny if index % 2 else huge
        with model.run(x):
            outputs.append(pooled(x, w))
    service.check(*outputs)


def one_huge_then_small(service: Service) -> None:
    """A request of 300 MB, then small ones whose results fill an index of 200 MB outside a run."""
    model, huge, small, w = service.model(), inputs(100_000), inputs(100), weights()
    index = []
    for request in service.requests(2000):
        x = small if request else huge
        with model.run(x):
            output = pooled(x, w)
        index.append(small * output)
    service.check(*index[::50])


PROGRAMS = (
    many_live_tensors,
    many_tiny_tensors,
    growing_cache,
    resized_buffer,
    data_dependent_sizes,
    huge_and_tiny,
    one_huge_then_small,
)
