"""Runs the arms of each load in turn, and prints memplan's figures over each peer's."""

import json
import socket
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

from benchmarks.bench import SERVICE_TIMEOUT_SECONDS, Bench
from benchmarks.limit.arms import (
    MALLOCS,
    Rounds,
    failures_of,
    in_turns,
    kernel_caches,
    outputs_of,
    over,
    typical,
)
from benchmarks.tables import header, megabytes, row
from benchmarks.workers.sampler import GroupMemory

PEERS = ("semaphore", "two lanes")
GUNICORN = (
    "gunicorn", "benchmarks.semaphores.app:app", "--preload", "--threads=16", "--max-requests=60",
    "--max-requests-jitter=20", "--timeout=120", "--no-control-socket", "--log-level=warning",
)  # fmt: skip


def through_gunicorn(bench: Bench, arm: str, seed: int, variables: dict[str, str]) -> Any:
    from benchmarks.semaphores.loads import LOADS, traffic
    from benchmarks.semaphores.service import measure

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(*request: Any) -> int:
        """It tries again while the server starts, and if a worker is recycled under it."""
        deadline = time.monotonic() + SERVICE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            connection = HTTPConnection("127.0.0.1", port, timeout=SERVICE_TIMEOUT_SECONDS)
            with closing(connection), suppress(ConnectionError):
                connection.request("POST", "/", json.dumps(request))
                return int(connection.getresponse().read())
            time.sleep(0.02)
        raise TimeoutError("gunicorn does not answer")

    settings = variables | {"ARM": arm, "WEB_CONCURRENCY": "2"}
    with bench.service((*GUNICORN, f"--bind=127.0.0.1:{port}"), settings) as server:
        ask(True, ["Is it ready?"])
        with GroupMemory(server.pid) as memory:
            return measure(ask, traffic(LOADS["embeddings"], seed)) | {"peak": memory.peak}


def measure_arms(bench: Bench, load: str) -> tuple[int, Rounds]:
    """Returns the limit too. The first round's semaphore sets it, so that arm comes first."""
    limits: list[int] = []

    def measure(arm: str, seed: int) -> Any:
        variables = MALLOCS["tcmalloc"] | kernel_caches(limits[0] if limits else 0)
        if arm == "memplan" and load == "gunicorn":
            variables = {"MEMPLAN_MEMORY_LIMIT": "100%", "MEMPLAN_CONTAINER_MEMORY": str(limits[0])}
        elif arm == "memplan":
            variables = {"MEMPLAN_MEMORY_LIMIT": str(limits[0])}
        variables["OMP_NUM_THREADS"] = "2" if load in ("generation", "speech") else "1"
        if load == "gunicorn":
            figures = through_gunicorn(bench, arm, seed, variables)
        else:
            figures = bench.figures(("benchmarks.semaphores", load, arm, seed), variables)
        limits.append(figures["peak"])
        return figures

    rounds = in_turns(bench, (PEERS[0], "memplan", PEERS[1]), measure, least=3)
    return limits[0], rounds


def semaphores(bench: Bench) -> None:
    """16 clients send small and large requests to a pretrained model, after four to warm it up.

    The peers are tcmalloc with memplan's kernel caches. One has a first-come semaphore of as many
    requests as fill the cores. The other has that for large requests, and one more lane for the
    small ones, which it is told. memplan is on glibc, and its only option is a limit of what the
    semaphore's service held at its peak. `gunicorn` is the embeddings from two preloaded workers
    that are recycled. Each arm runs in at least three processes, and brackets give the range.
    """
    from benchmarks.semaphores.loads import LOADS  # Imports torch, which most parts do not need.

    header(
        "load", "limit, MB", "peak", "two lanes'", *(f"throughput / {peer}" for peer in PEERS),
        "small median, ms", *(f"/ {peer}" for peer in PEERS), "failures", "outputs",
    )  # fmt: skip
    for load in bench.chosen([*LOADS, "gunicorn"]):
        limit, rounds = measure_arms(bench, load)
        row(
            load,
            megabytes(limit),
            megabytes(max(arms["memplan"]["peak"] for arms in rounds)),
            megabytes(typical(rounds, PEERS[1], "peak")),
            *(over(rounds, peer, "throughput") for peer in PEERS),
            f"{typical(rounds, 'memplan', 'small') * 1e3:.0f}",
            *(over(rounds, peer, "small") for peer in PEERS),
            failures_of(rounds, "memplan"),
            outputs_of(rounds, "memplan", PEERS[0]),
        )
