"""MobileNetV2 behind FastAPI. It takes its settings, as JSON, from the variable SERVICE."""

import json
import os
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import torch
from fastapi import FastAPI, HTTPException

from benchmarks.limit.clients import name_of
from benchmarks.limit.loads import VISION
from benchmarks.limit.turns import Turns

settings = json.loads(os.environ["SERVICE"])
model = torch.jit.load(Path(settings["zoo"]) / VISION.file)
torch.manual_seed(0)
values = VISION.values()
semaphore = Turns(1).take if settings["has_semaphore"] else nullcontext
if settings["container"]:
    import memplan  # The peers never load it.

    memplan.enable(model, memory_limit="100%", container_memory=settings["container"])


@asynccontextmanager
async def say_when_ready(_: FastAPI) -> AsyncIterator[None]:
    (Path(settings["ready"]) / str(os.getpid())).touch()
    yield


app = FastAPI(lifespan=say_when_ready)


@app.get("/classify")
def classify(batch: int, height: int, width: int) -> int:
    images = values[: 3 * height * width].view(1, 3, height, width).expand(batch, -1, -1, -1)
    try:
        with semaphore(), torch.no_grad():
            return zlib.crc32(model(images).numpy().data)
    except torch.OutOfMemoryError as error:
        raise HTTPException(503, [name_of(error), str(error)]) from None
