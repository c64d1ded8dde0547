"""Starts each server once for each arm, sends it the load, and prints the figures."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from typing import Any

from benchmarks.bench import SERVICE_TIMEOUT_SECONDS, Bench
from benchmarks.limit.arms import (
    MALLOCS,
    NO_SPARE_PAGES,
    ROOM_IN_LARGEST_REQUESTS,
    Rounds,
    failures_of,
    in_turns,
    kernel_caches,
    outputs_of,
    over,
    typical,
)
from benchmarks.limit.clients import CLIENTS, RemoteError, after_a_refusal, send_all
from benchmarks.tables import header, megabytes, row
from benchmarks.workers.sampler import GroupMemory

WORKERS = 4
APP = "benchmarks.workers.app:app"
GUNICORN = (
    "gunicorn", APP, "--bind=127.0.0.1:{port}", "--worker-class=uvicorn.workers.UvicornWorker",
    "--timeout=120", "--no-control-socket",
)  # fmt: skip
SERVERS = {
    "gunicorn": GUNICORN,
    "gunicorn-preload": (*GUNICORN, "--preload"),
    "uvicorn": (
        "uvicorn", APP, "--host=127.0.0.1", "--port={port}", "--timeout-worker-healthcheck=120",
    ),
}  # fmt: skip
PEER = "tcmalloc"
ARMS = {  # With the malloc of each.
    "memplan, glibc": "glibc",
    PEER: "tcmalloc",
    "memplan, tcmalloc": "tcmalloc",
    "tcmalloc, semaphores": "tcmalloc",
}
OTHER_BUILD = "memplan, tcmalloc, other build"
SMALL, IMPOSSIBLE = (1, 3, 64, 64), (8, 3, 1000, 1000)


def classify(port: int, shape: tuple[int, ...]) -> int:
    batch, _, height, width = shape
    with closing(HTTPConnection("127.0.0.1", port, timeout=SERVICE_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", f"/classify?batch={batch}&height={height}&width={width}")
        response = connection.getresponse()
        reply = json.load(response)
    if response.status != 200:
        raise RemoteError(*reply["detail"])
    return int(reply)


@contextmanager
def serving(
    bench: Bench, server: str, variables: dict[str, str], container: int, has_semaphore: bool
) -> Iterator[tuple[int, GroupMemory]]:
    """Gives the port, once every worker is ready. With a container, memplan is enabled."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [word.format(port=port) for word in SERVERS[server]]
    command += [f"--workers={WORKERS}", "--log-level=warning"]
    with tempfile.TemporaryDirectory() as ready:
        settings = {"zoo": str(bench.zoo), "ready": ready}
        arm = {"container": container, "has_semaphore": has_semaphore}
        with bench.service(command, variables | {"SERVICE": json.dumps(settings | arm)}) as process:
            deadline = time.monotonic() + SERVICE_TIMEOUT_SECONDS
            while len(os.listdir(ready)) < WORKERS:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{server} did not start")
                time.sleep(0.05)
            time.sleep(0.2)  # A worker listens just after it has said that it is ready.
            with GroupMemory(process.pid) as memory:
                yield port, memory


def shapes_of(seed: int) -> list[tuple[int, ...]]:
    from benchmarks.limit.loads import requests_of  # Imports torch, which most parts do not need.

    return [shape for _, shape in requests_of("vision", seed)]


def measure_at_rest(bench: Bench, server: str, malloc: str) -> int:
    """What the workers hold between requests, without memplan, once they have served small ones."""
    variables = NO_SPARE_PAGES | MALLOCS[malloc] | kernel_caches(0)
    with serving(bench, server, variables, 0, True) as (port, memory):
        send_all(partial(classify, port), sorted(shapes_of(0))[: 2 * CLIENTS])
        return GroupMemory(memory.group).idle


def measure_arms(bench: Bench, server: str, room: int) -> Rounds:
    limits = {malloc: measure_at_rest(bench, server, malloc) + room for malloc in MALLOCS}

    def measure(arm: str, seed: int) -> Any:
        malloc = ARMS.get(arm, "tcmalloc")
        limit = limits[malloc] if arm.startswith("memplan") else 0
        variables = MALLOCS[malloc] | ({} if limit else kernel_caches(limits[malloc]))
        variables |= {"MEMPLAN_MAX_CONCURRENT_RUNS": "auto"}
        variables |= bench.other_build if arm == OTHER_BUILD else {}
        shapes = shapes_of(seed)
        with serving(bench, server, variables, limit, "semaphores" in arm) as (port, memory):
            serve = partial(classify, port)
            figures = send_all(serve, shapes)
            figures["growth"] = memory.peak - memory.idle
            figures["after_refusal"] = after_a_refusal(serve, IMPOSSIBLE, SMALL) if limit else ""
        return figures | {"peak": memory.peak, "limit": limits[malloc]}

    return in_turns(bench, [*ARMS, *[OTHER_BUILD] * bool(bench.other_build)], measure)


def workers(bench: Bench) -> None:
    """FastAPI with 4 workers serves the vision load of `limit` to 32 clients, from a cold start.

    The limit is room for 1.5 of the largest request, above the summed PSS of the server at rest.
    That is measured beforehand, after the 64 smallest requests, because each worker's first ones
    leave it some 40 MB larger in any arm. Growth is from the cold server, so it includes that.
    memplan gets the limit as 100% of container_memory, and max_concurrent_runs=auto.
    The peers have no limit, and memplan's kernel caches. The semaphores
    let each worker run one request at a time. Each request has a new connection. The peak is the
    highest of all rounds, and covers the impossible request that ends memplan's arms. Ratios have
    their range from --rounds 40 on.
    """
    task = ("benchmarks.limit", bench.zoo, "vision", 0, 0, 0, 0)
    room = int(ROOM_IN_LARGEST_REQUESTS * bench.figures(task, {"KINETO_LOG_LEVEL": "6"})["largest"])
    header(
        "server", "arm", "room, MB", "limit", "peak", "growth", "growth / tcmalloc",
        "throughput / tcmalloc", "failures", "outputs", "after a refusal",
    )  # fmt: skip
    for server in bench.chosen(SERVERS):
        rounds = measure_arms(bench, server, room)
        for arm in sorted(rounds[0]):
            row(
                server,
                arm,
                megabytes(room),
                megabytes(typical(rounds, arm, "limit")),
                megabytes(max(arms[arm]["peak"] for arms in rounds)),
                megabytes(typical(rounds, arm, "growth")),
                over(rounds, PEER, "growth", arm),
                over(rounds, PEER, "throughput", arm),
                failures_of(rounds, arm),
                outputs_of(rounds, arm, PEER),
                ", ".join(sorted({arms[arm]["after_refusal"] for arms in rounds})),
            )
