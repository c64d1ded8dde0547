"""What each of Dask's workers loads at its start, and the tasks that it is given."""

import os
import zlib
from pathlib import Path
from typing import Any

import torch
from distributed import get_worker

from benchmarks.costs.service import status_bytes
from benchmarks.limit.loads import VISION


def dask_setup(worker: Any) -> None:
    worker.model = torch.jit.load(Path(os.environ["ZOO"]) / VISION.file)
    if limit := int(os.environ["LIMIT"]):
        import memplan  # The peers never load it.

        memplan.enable(worker.model, memory_limit=limit)


def classify(batch: int, seed: int) -> int:
    worker: Any = get_worker()
    images = torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(seed))
    with torch.no_grad():
        return zlib.crc32(worker.model(images).numpy().data)


def measure_largest(batch: int) -> dict[str, int]:
    """A small task goes first, so that what only a first one costs is left out."""
    idle = status_bytes("RssAnon")
    classify(1, 0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("RssAnon")
    classify(batch, 0)
    files = status_bytes("RssFile")
    return {"idle": idle, "files": files, "largest": status_bytes("VmHWM") - files - before}
