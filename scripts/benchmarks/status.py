"""How long `memplan status` takes beside 16 workers that are serving."""

import json
import os
import subprocess
import time
from statistics import median

from benchmarks.bench import Bench
from benchmarks.tables import header, row

WORKERS = 16


def serve() -> None:
    import memplan
    import torch

    torch.set_grad_enabled(False)
    model = memplan.enable(torch.nn.Linear(256, 256), memory_limit="80%")
    for _ in range(WORKERS - 1):
        if os.fork() == 0:
            break
    for count in range(1, 10_000):
        model(torch.ones(1 + count % 200, 256))
        time.sleep(0.02)


def status(bench: Bench) -> None:
    """Each worker serves 50 small requests a second, and its record of requests is full."""
    header("flag", "workers", "median, ms", "longest")
    with bench.service(["benchmarks.status"], {}):
        command = [str(bench.programs / "memplan"), "status"]
        workers: list[object] = []
        requests: list[object] = []
        deadline = time.monotonic() + 60
        while len(requests) < 32 * WORKERS and time.monotonic() < deadline:
            time.sleep(1)
            printed = subprocess.run([*command, "--json"], capture_output=True).stdout or b"{}"
            for service in json.loads(printed).get("services", []):
                workers, requests = service["workers"], service["requests"]
        for flags in [], ["--json"], ["--prometheus"]:
            times = []
            for _ in range(bench.rounds):
                start = time.perf_counter()
                subprocess.run(command + flags, capture_output=True, check=True)
                times.append(1e3 * (time.perf_counter() - start))
            row("".join(flags), len(workers), f"{median(times):.0f}", f"{max(times):.0f}")


if __name__ == "__main__":
    serve()
