"""Text embeddings from several workers, which share one memory limit.

    gunicorn embedding_service:app --workers 4 -k uvicorn.workers.UvicornWorker --preload
    curl localhost:8000/embed --json '["a first text", "and a second"]'

MODEL names another model of sentence-transformers, or a folder.
For /metrics to cover all workers, set PROMETHEUS_MULTIPROC_DIR to an empty folder.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, cast

import memplan
import prometheus_client
import torch
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.multiprocess import MultiProcessCollector
from sentence_transformers import SentenceTransformer

BATCH_SIZE = 64

torch.set_num_threads(1)  # Each worker has a core, and OpenMP's threads would not survive a fork.
name = os.environ.get("MODEL", "sentence-transformers/all-MiniLM-L6-v2")
model = SentenceTransformer(name, device="cpu")

memplan.enable(model, memory_limit="80%", max_wait_seconds=30)
memory = cast(memplan.ModelMemory, memplan.memory_of(model))


async def embed(texts: Annotated[list[str], Body(min_length=1, max_length=4096)]) -> Response:
    # The memory follows these two numbers. A token has about four characters.
    rows, tokens = min(len(texts), BATCH_SIZE), min(max(map(len, texts)) // 4, model.max_seq_length)
    async with memory.request(rows, tokens):  # While the request waits, the loop serves others.
        vectors = await asyncio.to_thread(model.encode, texts, batch_size=BATCH_SIZE)
    return JSONResponse(vectors.tolist())


@asynccontextmanager
async def warm_up(_: FastAPI) -> AsyncIterator[None]:
    """Small requests of several sizes teach memplan what a large one will need."""
    for count, length in (1, 20), (2, 100), (4, 40), (8, 60), (3, 200), (6, 150):
        await embed(["word " * length] * count)
    yield


app = FastAPI(lifespan=warm_up)
app.post("/embed")(embed)


@app.exception_handler(memplan.MemoryLimitError)
async def refuse(_: Request, error: memplan.MemoryLimitError) -> Response:
    status = 413 if error.reason == "too_large" else 503
    return JSONResponse({"reason": error.reason, "detail": str(error)}, status)


@app.get("/metrics")
def metrics() -> Response:
    registry = prometheus_client.CollectorRegistry()
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(memplan.MetricsCollector())
    text = prometheus_client.generate_latest(registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
