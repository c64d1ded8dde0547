"""Parts that are C++ programs, which print their own results."""

import os
import subprocess

from benchmarks.bench import Bench


def soak(bench: Bench) -> None:
    for limit in ("off", "200M"):
        print(f"\nmemory_limit: {limit}", flush=True)
        variables = {"OMP_NUM_THREADS": "1", "MEMPLAN_MEMORY_LIMIT": limit}
        subprocess.run([bench.programs / "soak"], env=os.environ | variables, check=True)


def gate(bench: Bench) -> None:
    print(flush=True)
    subprocess.run([bench.programs / "gate_benchmark"], check=True)


def ops(bench: Bench) -> None:
    print(flush=True)
    model, _, inputs = bench.sample("dlrm")
    command = [str(bench.programs / "ops_benchmark"), str(model), str(inputs)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
