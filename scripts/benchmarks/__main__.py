"""Measure memplan beside its peers, and print the tables of docs/benchmarks.md.

Run it through scripts/benchmark, on a machine that is doing nothing else.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.allocating import allocating
from benchmarks.batched_zoo import batched
from benchmarks.batches.table import batches
from benchmarks.bench import Bench, path_with
from benchmarks.calls import calls
from benchmarks.capacity import size
from benchmarks.cluster.table import cluster
from benchmarks.costs.table import costs
from benchmarks.eager.table import eager
from benchmarks.enabled_call import enabled_call
from benchmarks.first_requests import first
from benchmarks.fixed_shapes import coverage, zoo
from benchmarks.kernels.table import kernels
from benchmarks.limit.table import limit
from benchmarks.native import gate, ops, soak
from benchmarks.noise import noise
from benchmarks.prediction.table import prediction
from benchmarks.pretrained.table import pretrained
from benchmarks.requests.table import requests
from benchmarks.semaphores.table import semaphores
from benchmarks.spill.table import spill
from benchmarks.status import status
from benchmarks.traffic import crowd, shapes, turns
from benchmarks.waiters.table import waiters
from benchmarks.workers.table import workers

SPEED = (zoo, batched, first, allocating, eager, calls, enabled_call, crowd, ops, coverage, noise)
MEMORY = (costs, shapes, prediction, size, limit, batches, turns, kernels, gate, soak)
SERVICES = (pretrained, spill, semaphores, requests, waiters, workers, cluster, status)
PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part for part in SPEED + MEMORY + SERVICES
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--zoo", type=Path, required=True, help="what export_zoo.py wrote")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument(
        "--only", action="append", default=[], metavar="NAME", help="a row of the part; repeatable"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the shapes, and of their order")
    parser.add_argument(
        "--beside", type=Path, metavar="BUILD", help="one more arm in limit, workers and batches"
    )
    arguments = parser.parse_intermixed_args()
    bench = Bench(arguments.build, arguments.zoo, arguments.rounds, arguments.only, arguments.seed)
    if arguments.beside:
        bench.other_build = {"PYTHONPATH": path_with(arguments.beside / "python")}
    for name in arguments.parts or PARTS:
        PARTS[name](bench)


if __name__ == "__main__":
    main()
