"""Streams generated tokens. A generation waits before its first token until all of it fits.

uvicorn generation_service:app
curl --no-buffer localhost:8000/generate --json '{"prompt": "Once", "max_new_tokens": 50}'
"""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import memplan
import torch
import transformers
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

torch.manual_seed(0)
# A small Llama with random weights, whose tokens are bytes. Load your own model here.
config = transformers.LlamaConfig(
    vocab_size=256,
    hidden_size=256,
    intermediate_size=704,
    num_hidden_layers=4,
    num_attention_heads=4,
    max_position_embeddings=1 << 17,
    eos_token_id=None,
)
model = transformers.LlamaForCausalLM(config).eval()

# This is all that it takes: under a limit, each call of generate() is one request.
memplan.enable(model, memory_limit="80%", max_wait_seconds=30)

app = FastAPI()
threads = ThreadPoolExecutor(64)  # More than can run at once, so that memplan decides who waits.


class Stream:
    """One generation. It runs on a thread, and passes its tokens to the event loop."""

    def __init__(self, prompt: str, max_new_tokens: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.tokens: asyncio.Queue[int | None] = asyncio.Queue()
        self.is_abandoned = False
        self.work = self.loop.run_in_executor(threads, self.generate, prompt, max_new_tokens)
        self.work.add_done_callback(lambda _: self.tokens.put_nowait(None))

    def generate(self, prompt: str, max_new_tokens: int) -> None:
        tokens = torch.tensor([list(prompt.encode(errors="replace"))])
        try:
            model.generate(tokens, max_new_tokens=max_new_tokens, streamer=self)
        except ConnectionAbortedError:
            return

    def put(self, tokens: torch.Tensor) -> None:
        """generate() calls it with the prompt, which has two dimensions, and then each token."""
        if self.is_abandoned:
            raise ConnectionAbortedError  # This ends the request, and so makes room for the next.
        if tokens.dim() == 1:
            self.loop.call_soon_threadsafe(self.tokens.put_nowait, int(tokens))

    def end(self) -> None:
        """generate() calls it last, unless it fails. The callback on `work` covers both cases."""

    async def next(self) -> int | None:
        """None at the end. Raises what generate() raised."""
        if (token := await self.tokens.get()) is None:
            await self.work
        return token

    async def lines(self, token: int | None) -> AsyncIterator[str]:
        try:
            while token is not None:
                yield f"{token}\n"
                token = await self.next()
        finally:
            self.is_abandoned = True


@app.post("/generate")
async def generate(
    prompt: Annotated[str, Body(min_length=1, max_length=100_000)],
    max_new_tokens: Annotated[int, Body(ge=1, le=4096)] = 64,
) -> Response:
    stream = Stream(prompt, max_new_tokens)
    first = await stream.next()  # Until it has come, a refusal can still set the status.
    return StreamingResponse(stream.lines(first), media_type="text/plain")


@app.exception_handler(memplan.MemoryLimitError)
async def refuse(_: Request, error: memplan.MemoryLimitError) -> Response:
    status = 413 if error.reason == "too_large" else 503
    return JSONResponse({"reason": error.reason, "detail": str(error)}, status)
