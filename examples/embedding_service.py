"""Text embeddings from several workers, which share one memory limit.

    gunicorn embedding_service:app --workers 4 -k uvicorn.workers.UvicornWorker --preload
    curl localhost:8000/embed --json '["a first text", "and a second"]'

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
import transformers
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.multiprocess import MultiProcessCollector

MAX_TOKENS = 512

torch.set_num_threads(1)  # Each worker has a core, and OpenMP's threads would not survive a fork.
torch.manual_seed(0)
# BERT-mini with random weights. Load your own model here, and your tokenizer in tokenize().
config = transformers.BertConfig(
    vocab_size=257,
    hidden_size=256,
    intermediate_size=1024,
    num_hidden_layers=4,
    num_attention_heads=4,
)
model = transformers.BertModel(config).eval()

memplan.enable(model, memory_limit="80%", max_concurrent_runs="auto", max_wait_seconds=30)
memory = cast(memplan.ModelMemory, memplan.memory_of(model))


def tokenize(text: str) -> list[int]:
    return [256, *text.encode(errors="replace")[: MAX_TOKENS - 1]]


@torch.inference_mode()
def encode(rows: list[list[int]]) -> list[list[float]]:
    tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -1)
    mask = tokens >= 0
    states = model(input_ids=tokens.clamp(min=0), attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[..., None]).sum(1)).tolist()


async def embed(texts: Annotated[list[str], Body(min_length=1, max_length=4096)]) -> Response:
    rows = [tokenize(text) for text in texts]
    # The memory follows these two numbers. While the request waits, the loop serves others.
    async with memory.request(len(rows), max(map(len, rows))):
        return JSONResponse(await asyncio.to_thread(encode, rows))


@asynccontextmanager
async def warm_up(_: FastAPI) -> AsyncIterator[None]:
    """Small requests of several sizes teach memplan what a large one will need."""
    for count, length in (1, 20), (2, 100), (4, 40), (8, 60), (3, 200), (6, 150):
        await embed(["a" * length] * count)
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
