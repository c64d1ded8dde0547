"""Programs that keep tensors beyond their request."""

from collections import deque

import torch

from benchmarks.costs.programs.layers import block, inputs, weights
from benchmarks.costs.service import Service


def keeps_one_in_five(service: Service) -> None:
    """One request in five keeps a tensor of 1 KB for good."""
    model, x, w = service.model(), inputs(4000), weights()
    kept = []

    def request(keep: bool) -> None:
        h = x * w
        g = h.relu()
        e = g[0] + 1
        if keep:
            kept.append(e)

    for index in service.requests(750):
        with model.run(x):
            request(keep=index % 5 == 4)
    service.check(*kept)


def cache_of_outputs(service: Service) -> None:
    """A bounded cache of outputs, with random sizes and lifetimes."""
    model, rows, w = service.model(), inputs(3000), weights()
    cache: dict[int, torch.Tensor] = {}
    for _ in service.requests(800):
        x = rows[: service.random.randint(1, len(rows))]
        key = service.random.randrange(64)
        if key in cache:
            service.check(cache.pop(key)[-1])
        with model.run(x):
            cache[key] = block(x, w)
    service.check(*cache.values())


def kept_views(service: Service) -> None:
    """Some requests keep one row of an activation, and with it the whole storage."""
    model, x, w = service.model(), inputs(2000), weights()
    recent: deque[torch.Tensor] = deque()

    def request(keep: bool) -> torch.Tensor:
        h = block(x, w)
        if keep:
            recent.append(h[service.random.randrange(len(h))])
        return (h * h).mean(0)

    for _ in service.requests(400):
        with model.run(x):
            service.check(request(keep=service.random.random() < 0.3))
        if len(recent) > 24:
            service.check(recent.popleft())


def kept_layers(service: Service) -> None:
    """Each request names the layer whose activation it wants, and the last 32 are kept."""
    model, x = service.model(), inputs(1000)
    layers = [weights(width) for width in (64, 512, 128, 1024, 32, 256, 768, 16)]
    recent: deque[torch.Tensor] = deque()

    def request(wanted: int) -> torch.Tensor:
        y = x
        for index, w in enumerate(layers):
            h = (y * w).tanh_()
            if index == wanted:
                recent.append(h)
            y = h.amax(1, keepdim=True)
        return y

    for _ in service.requests(300):
        with model.run(x):
            service.check(request(service.random.randrange(len(layers))))
        if len(recent) > 32:
            service.check(recent.popleft()[-1])


def collected_batches(service: Service) -> None:
    """A batch job, which joins every hundred outputs outside a run and then drops them."""
    model, x, w = service.model(), inputs(1000), weights()
    outputs = []
    for _ in service.requests(600):
        with model.run(x):
            outputs.append(block(x, w))
        if len(outputs) == 100:
            service.check(torch.cat(outputs).mean(0))
            outputs.clear()


PROGRAMS = keeps_one_in_five, cache_of_outputs, kept_views, kept_layers, collected_batches
