"""Segments uploaded images of any size, and refuses those that would not fit before decoding them.

    uvicorn upload_service:app
    curl localhost:8000/segment --data-binary @photo.jpg --output mask.png

GET /live is for a liveness probe.
"""

import asyncio
import io
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import IO, cast

import memplan
import torch
import torchvision
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from PIL import Image
from torchvision.transforms import functional

MAX_UPLOAD_BYTES = 100 << 20

torch.manual_seed(0)
# LR-ASPP on MobileNetV3, with random weights. Load your own model here.
model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None).eval()

memplan.enable(model, memory_limit="80%", max_concurrent_runs="auto", max_wait_seconds=30)
memory = cast(memplan.ModelMemory, memplan.memory_of(model))


@torch.inference_mode()
def mask_of(image: Image.Image) -> bytes:
    with closing(image):  # This frees the decoded pixels before the model runs.
        pixels = functional.to_tensor(image.convert("RGB"))
    classes = model(pixels[None])["out"][0].max(0).indices
    png = io.BytesIO()
    Image.fromarray(classes.byte().numpy()).save(png, "PNG")
    return png.getvalue()


async def segment(file: IO[bytes]) -> bytes:
    image = Image.open(file, formats=["JPEG", "PNG"])  # This reads only the header.
    # Decoding, the model and encoding are one request, so nothing is decoded until all of it fits.
    async with memory.request(image.width, image.height):
        return await asyncio.to_thread(mask_of, image)


@asynccontextmanager
async def warm_up(_: FastAPI) -> AsyncIterator[None]:
    """memplan cannot stop a decoder, so it must learn from small images what a large one takes."""
    for size in (320, 240), (240, 400), (512, 384), (400, 640), (800, 600), (1024, 700):
        file = io.BytesIO()
        Image.new("RGB", size).save(file, "JPEG")
        await segment(file)
    yield


app = FastAPI(lifespan=warm_up)


@app.post("/segment")
async def upload(http: Request) -> Response:
    with tempfile.TemporaryFile() as file:  # An upload that waits then holds no memory.
        async for chunk in http.stream():
            file.write(chunk)
            if file.tell() > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the file has more than {MAX_UPLOAD_BYTES} bytes")
        try:
            return Response(await segment(file), media_type="image/png")
        except Image.DecompressionBombError as error:
            raise HTTPException(413, str(error)) from error
        except (OSError, SyntaxError, ValueError) as error:  # Pillow raises all three.
            raise HTTPException(400, "the body is no whole JPEG or PNG file") from error


@app.exception_handler(memplan.MemoryLimitError)
async def refuse(_: Request, error: memplan.MemoryLimitError) -> Response:
    body = {
        "reason": error.reason,
        "needed_bytes": error.needed_bytes,
        "available_bytes": error.available_bytes,
    }
    if error.reason == "too_large":
        return JSONResponse(body, 413)
    return JSONResponse(body, 503, {"Retry-After": "5"})


@app.get("/live")
async def live() -> Response:
    """It fails only once something else, such as a leak, has left no room for requests."""
    return Response(status_code=200 if memplan.can_serve() else 503)
