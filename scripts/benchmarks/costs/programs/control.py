"""Programs with threads, several models, work outside a run, exceptions or gradients."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.costs.programs.layers import block, inputs, pooled, weights
from benchmarks.costs.service import Service


def freed_on_another_thread(service: Service) -> None:
    """A request hands each activation to a logging thread, which drops the last reference."""
    model, x, w = service.model(), inputs(4000), weights()
    outbox: list[torch.Tensor] = []
    with ThreadPoolExecutor(1) as logger:
        for _ in service.requests(60):
            with model.run(x):
                for layer in range(6):
                    outbox.append(block(x + layer, w))
                    # Waiting keeps the peak from depending on the scheduler.
                    logger.submit(lambda: service.check(outbox.pop()[-1])).result()


def several_threads(service: Service) -> None:
    """Four workers share a model, with random sizes. All four are in mid-request together."""
    workers = 4
    model, rows, w = service.model(), inputs(12_000), weights()
    # Keeps the peak from depending much on the scheduler, or on the number of cores.
    together = threading.Barrier(workers, timeout=60)

    def forward(x: torch.Tensor) -> torch.Tensor:
        h = x * w
        g = h + h.relu()
        together.wait()
        return g.mean(0)

    def request(count: int) -> None:
        x = rows[:count]
        with model.run(x):
            service.check(forward(x))

    counts = [service.random.randint(1000, len(rows)) for _ in service.requests(40 * workers)]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(request, counts))


def models_in_turn(service: Service) -> None:
    """Six models of different widths take turns, and the last output of each is kept."""
    x = inputs(8000)
    models = [(service.model(), weights(width)) for width in (128, 1024, 64, 512, 768, 256)]
    latest: dict[int, torch.Tensor] = {}
    for index in service.requests(60):
        turn = index % len(models)
        model, w = models[turn]
        with model.run(x):
            latest[turn] = pooled(x, w)
    service.check(*latest.values())


def work_between_runs(service: Service) -> None:
    """Preparing an input, outside the run, takes as much memory as the model does."""
    model, raw, w = service.model(), inputs(36_000), weights()
    for _ in service.requests(10):
        x = block(raw, w).mean(1, keepdim=True)
        with model.run(x):
            service.check(pooled(x, w))


def runs_that_throw(service: Service) -> None:
    """A third of the requests throw at some layer. The last errors are kept, with their frames."""
    model, x, w = service.model(), inputs(3000), weights()
    errors: list[ValueError] = []

    def request(failing_layer: int) -> torch.Tensor:
        h = x * w
        for layer in range(4):
            h = h + h.relu()
            if layer == failing_layer:
                raise ValueError("an activation is out of range")
        return h.mean(0)

    for _ in service.requests(200):
        try:
            with model.run(x):
                service.check(request(service.random.randrange(12)))
        except ValueError as error:
            errors = [*errors[-3:], error]


def gradients_on(service: Service) -> None:
    """Online training: backward is in the run, and gradients add up over four requests."""
    model, x = service.model(), inputs(4000)
    layers = [weights().requires_grad_() for _ in range(8)]

    def request() -> None:
        h = x
        for w in layers:
            h = (h * w).tanh()
        h.square().mean().backward()

    for index in service.requests(24):
        with model.run(x), torch.enable_grad():
            request()
        if index % 4 == 3:
            for w in layers:
                assert w.grad is not None
                w -= 0.1 * w.grad
                w.grad = None
    service.check(*layers)


PROGRAMS = (
    freed_on_another_thread,
    several_threads,
    models_in_turn,
    work_between_runs,
    runs_that_throw,
    gradients_on,
)
