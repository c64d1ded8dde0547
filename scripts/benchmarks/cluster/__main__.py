"""Runs the job on a cluster of its own, and prints the figures as JSON."""

import argparse
import json
import logging
import random
import tempfile
import time
from contextlib import suppress
from typing import Any

from distributed import Client, LocalCluster, SchedulerPlugin, as_completed

from benchmarks.cluster import worker
from benchmarks.limit.loads import VISION, Source

BATCHES = Source(VISION.file, 8, 24).sizes(48)


class Losses(SchedulerPlugin):
    count = 0

    def remove_worker(self, *inputs: Any, **named: Any) -> None:
        self.count += 1


def run_job(client: Any, seed: int, seconds: float) -> dict[str, Any]:
    losses = Losses()
    client.cluster.scheduler.add_plugin(losses)
    batches = random.Random(seed).sample(BATCHES, len(BATCHES))
    start = time.perf_counter()
    tasks = client.map(worker.classify, batches, range(len(batches)))
    # A result is fetched when it is ready, so that it is not lost with its worker.
    digests = dict.fromkeys(tasks)
    with suppress(TimeoutError):
        for task, digest in as_completed(
            tasks, with_results=True, raise_errors=False, timeout=seconds
        ):
            digests[task] = digest if task.status == "finished" else None
    return {
        "seconds": time.perf_counter() - start,
        "lost": losses.count,
        "failures": [type(task.exception()).__name__ for task in tasks if task.status == "error"],
        "digests": list(digests.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("zoo")
    parser.add_argument("--largest", action="store_true", help="only measure the largest task")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=8, help="of each worker")
    parser.add_argument("--dask-limit", type=int, default=0, help="bytes for each worker")
    parser.add_argument("--limit", type=int, default=0, help="enable memplan, with these bytes")
    parser.add_argument(
        "--seconds", type=float, default=120, help="after which the job is given up"
    )
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=1 if arguments.largest else 2,
            threads_per_worker=arguments.threads,
            memory_limit=arguments.dask_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # Its health routes listen even with no dashboard.
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            local_directory=folder,
            preload=[worker.__name__],
            env={"ZOO": arguments.zoo, "LIMIT": str(arguments.limit)},
        ) as cluster,
        Client(cluster) as client,
    ):
        if arguments.largest:
            figures = client.submit(worker.measure_largest, BATCHES[-1]).result()
        else:
            figures = run_job(client, arguments.seed, arguments.seconds)
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
