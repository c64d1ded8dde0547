"""Serves one load in one arm from threads, and prints the figures as JSON."""

import json
import sys
from pathlib import Path

from benchmarks.costs.service import status_bytes
from benchmarks.semaphores.loads import LOADS, traffic
from benchmarks.semaphores.service import measure, start

if __name__ == "__main__":
    load, arm, seed = LOADS[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    requests, serve = traffic(load, seed), start(load, arm)
    Path("/proc/self/clear_refs").write_text("5")
    figures = measure(serve, requests)
    print(json.dumps(figures | {"peak": status_bytes("VmHWM") - status_bytes("RssFile")}))
