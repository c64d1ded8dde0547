"""A threaded service under a memory limit: python http_service.py [--port N] [--memory-limit 1G]

GET /classify/SIDE serves an image of that side, and /metrics is for Prometheus.
"""

import argparse
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import memplan
import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU(),
    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10),
).eval()  # fmt: skip


def classify(side: int) -> int:
    # The limit cannot hold back what is made before a run, so this stand-in for an image is a view.
    image = torch.ones(1).expand(1, 3, side, side)
    with torch.inference_mode():
        return int(model(image).argmax())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        side = self.path.removeprefix("/classify/")
        if self.path == "/metrics":
            self.answer(HTTPStatus.OK, memplan.prometheus_metrics())
        elif not (side.isdecimal() and len(side) <= 6 and int(side) > 0):
            self.answer(HTTPStatus.NOT_FOUND, "try /classify/224\n")
        else:
            try:
                self.answer(HTTPStatus.OK, f"{classify(int(side))}\n")
            except memplan.MemoryLimitError as error:
                self.answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n")

    def answer(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--memory-limit", default="80%")
    arguments = parser.parse_args()
    memplan.enable(
        model,
        name="classifier",
        memory_limit=arguments.memory_limit,
        max_concurrent_runs="auto",
        max_wait_seconds=5,
    )
    for small_side in range(64, 256, 16):  # A dozen shapes teach it what any will need.
        classify(small_side)
    server = ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler)
    print("listening on port", server.server_port, flush=True)
    server.serve_forever()
