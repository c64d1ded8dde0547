"""Forked workers that share saved plans: python prefork_service.py PLANS [--port N] [--workers N]

The first start warms up and saves. Later ones load, and every worker replays its first request.
"""

import argparse
import multiprocessing
import signal
import sys
from http.server import HTTPServer
from pathlib import Path

import memplan
import torch
from http_service import Handler, classify, model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plans", type=Path)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--workers", type=int, default=2)
arguments = parser.parse_args()

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
memory = memplan.memory_of(memplan.enable(model, name="classifier", kernel_cache="auto"))
assert memory is not None
if not arguments.plans.exists() or memory.load(arguments.plans).loaded == 0:
    for side in range(64, 256, 16):
        classify(side)
    memory.save(arguments.plans)

server = HTTPServer(("127.0.0.1", arguments.port), Handler)
fork = multiprocessing.get_context("fork")
workers = [fork.Process(target=server.serve_forever, daemon=True) for _ in range(arguments.workers)]
for worker in workers:
    worker.start()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Exiting ends the workers.
print("listening on port", server.server_port, flush=True)
for worker in workers:
    worker.join()
