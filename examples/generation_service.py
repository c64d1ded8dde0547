"""Streams generated text. A generation waits before its first token until all of it fits.

    uvicorn generation_service:app
    curl --no-buffer localhost:8000/generate --json '{"prompt": "Once", "max_new_tokens": 50}'

MODEL names another causal language model, or a folder.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import memplan
import torch
import transformers
from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

name = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

# This is all that it takes: under a limit, each call of generate() is one request.
memplan.enable(model, memory_limit="80%", max_wait_seconds=30)

app = FastAPI()
threads = ThreadPoolExecutor(64)  # More than can run at once, so that memplan decides who waits.


class Stream(transformers.TextStreamer):
    """One generation. It runs on a thread, and passes its text to the event loop."""

    def __init__(self, prompt: dict[str, torch.Tensor], max_new_tokens: int) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.loop = asyncio.get_running_loop()
        self.texts: asyncio.Queue[str | None] = asyncio.Queue()
        self.is_abandoned = False
        self.work = self.loop.run_in_executor(threads, self.generate, prompt, max_new_tokens)
        self.work.add_done_callback(lambda _: self.texts.put_nowait(None))

    def generate(self, prompt: dict[str, torch.Tensor], max_new_tokens: int) -> None:
        try:
            model.generate(**prompt, max_new_tokens=max_new_tokens, do_sample=False, streamer=self)
        except ConnectionAbortedError:
            return

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        """generate() calls it after each token."""
        if self.is_abandoned:
            raise ConnectionAbortedError  # This ends the request, and so makes room for the next.
        self.loop.call_soon_threadsafe(self.texts.put_nowait, text)

    async def next(self) -> str | None:
        """None at the end. Raises what generate() raised."""
        if (text := await self.texts.get()) is None:
            await self.work
        return text

    async def rest(self, text: str | None) -> AsyncIterator[str]:
        try:
            while text is not None:
                yield text
                text = await self.next()
        finally:
            self.is_abandoned = True


@app.post("/generate")
async def generate(
    prompt: Annotated[str, Body(min_length=1, max_length=100_000)],
    max_new_tokens: Annotated[int, Body(ge=1)] = 64,
) -> Response:
    tokens = tokenizer(prompt, return_tensors="pt")
    if tokens.input_ids.numel() + max_new_tokens > model.config.max_position_embeddings:
        raise HTTPException(400, "the prompt and the new tokens pass the model's context")
    stream = Stream(tokens, max_new_tokens)
    first = await stream.next()  # Until it has come, a refusal can still set the status.
    return StreamingResponse(stream.rest(first), media_type="text/plain")


@app.exception_handler(memplan.MemoryLimitError)
async def refuse(_: Request, error: memplan.MemoryLimitError) -> Response:
    status = 413 if error.reason == "too_large" else 503
    return JSONResponse({"reason": error.reason, "detail": str(error)}, status)
