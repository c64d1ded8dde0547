"""Finds objects in uploaded images, and refuses those that would not fit before decoding them.

    uvicorn upload_service:app
    curl localhost:8000/detect --data-binary @photo.jpg

MODEL names another detector, or a folder. GET /live is for a liveness probe.
"""

import asyncio
import io
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import IO, Any, cast

import memplan
import torch
import transformers
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from PIL import Image

MAX_UPLOAD_BYTES = 100 << 20
# memplan cannot stop the decoder, so bound it. Pillow refuses twice this many pixels.
Image.MAX_IMAGE_PIXELS = 10_000_000

name = os.environ.get("MODEL", "facebook/detr-resnet-50")
processor = transformers.AutoImageProcessor.from_pretrained(name)
model = transformers.AutoModelForObjectDetection.from_pretrained(name)

memplan.enable(model, memory_limit="80%", max_wait_seconds=30)
memory = cast(memplan.ModelMemory, memplan.memory_of(model))


@torch.inference_mode()
def objects_in(image: Image.Image) -> list[dict[str, Any]]:
    width, height = image.size
    with closing(image):  # This frees the decoded pixels before the model runs.
        inputs = processor(image.convert("RGB"), do_resize=False, return_tensors="pt")
    (found,) = processor.post_process_object_detection(model(**inputs), 0.9, [(height, width)])
    return [
        {"label": model.config.id2label[int(label)], "box": box.round().tolist()}
        for label, box in zip(found["labels"], found["boxes"], strict=True)
    ]


async def detect(file: IO[bytes]) -> list[dict[str, Any]]:
    image = Image.open(file, formats=["JPEG", "PNG"])  # This reads only the header.
    # Decoding and the model are one request, so nothing is decoded until all of it fits.
    async with memory.request(image.width, image.height):
        return await asyncio.to_thread(objects_in, image)


@asynccontextmanager
async def warm_up(_: FastAPI) -> AsyncIterator[None]:
    """memplan cannot stop a decoder, so it must learn from small images what a large one takes."""
    for size in (320, 240), (240, 400), (512, 384), (400, 640), (800, 600), (1024, 700):
        file = io.BytesIO()
        Image.new("RGB", size).save(file, "JPEG")
        await detect(file)
    yield


app = FastAPI(lifespan=warm_up)


@app.post("/detect")
async def upload(http: Request) -> Response:
    with tempfile.TemporaryFile() as file:  # An upload that waits then holds no memory.
        async for chunk in http.stream():
            file.write(chunk)
            if file.tell() > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"the file has more than {MAX_UPLOAD_BYTES} bytes")
        try:
            return JSONResponse(await detect(file))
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
