"""Services whose requests are more than one call of forward. The code is the same in every arm."""

import asyncio
import io
import queue
import socket
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy
import torch
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks.limit.clients import CLIENTS, RemoteError, name_of
from benchmarks.limit.loads import ATTENTION, VISION, Source
from benchmarks.workloads import llama, tokens

SEGMENTER = "lraspp_mobilenet_v3_large.pt"


def digest_of(output: torch.Tensor) -> int:
    return zlib.crc32(output.contiguous().numpy().data)


class Load(ABC):
    """A service and its traffic. A request is told by one number, its size."""

    models: list[Any]
    sizes: list[int]  # Rising.
    impossible: int  # It needs several times the memory of the largest.
    # Where memplan is enabled, this becomes ModelMemory.request.
    request: Callable[..., Any] = staticmethod(lambda *sizes: nullcontext())

    @abstractmethod
    def __init__(self, zoo: Path) -> None: ...

    @abstractmethod
    def serve(self, size: int) -> int:
        """Returns a digest of the output."""


class Greedy(Load):
    """A small Llama continues prompts by 4 to 12 tokens. It has no line for memplan."""

    prompts, beams = Source("", 140, 1400), 1

    def __init__(self, zoo: Path) -> None:
        self.models = [llama()]
        self.models[0].set_attn_implementation("eager")
        self.models[0].generation_config.eos_token_id = None
        self.sizes, self.impossible = self.prompts.sizes(64), 3 * self.prompts.largest
        (self._tokens,) = tokens(1, self.impossible)

    def generate(self, size: int, **more: Any) -> Any:
        prompt = self._tokens[:, :size]
        settings = {"max_new_tokens": 4 + size % 9, "num_beams": self.beams, "do_sample": False}
        return self.models[0].generate(prompt, **settings, **more)

    def serve(self, size: int) -> int:
        return digest_of(self.generate(size))


class Beams(Greedy):
    prompts, beams = Source("", 70, 700), 4


class Streamer:
    """What generate() hands the prompt to, and then each token."""

    def __init__(self) -> None:
        self.pieces: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()

    def put(self, piece: torch.Tensor) -> None:
        self.pieces.put(piece.tolist())

    def end(self) -> None:
        self.pieces.put(None)


class Streaming(Greedy):
    """generate() has a thread of its own, and the client's thread reads the tokens as they come."""

    def __init__(self, zoo: Path) -> None:
        super().__init__(zoo)
        self.first_token = threading.local()

    def serve(self, size: int) -> int:
        streamer, pieces = Streamer(), []
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(self.generate, size, streamer=streamer)
            outcome.add_done_callback(lambda _: streamer.end())
            for piece in iter(streamer.pieces.get, None):
                pieces.append(piece)
                if len(pieces) == 2:
                    self.first_token.time = time.perf_counter()
            outcome.result()
        return zlib.crc32(repr(pieces).encode())


class Uploads(Load):
    """It decodes a picture, segments a small copy, dims the background and encodes the result."""

    widths = Source("", 640, 3000)

    def __init__(self, zoo: Path) -> None:
        self.models = [torch.jit.load(zoo / SEGMENTER)]
        self.sizes, self.impossible = self.widths.sizes(96), 3 * self.widths.largest
        self._files = {
            size: self._picture(zoo, size).read_bytes() for size in (*self.sizes, self.impossible)
        }

    def _picture(self, zoo: Path, width: int) -> Path:
        """Smooth colours, as a PNG if the width is odd, and otherwise as a JPEG."""
        path = zoo / "uploads" / f"{width}.{'png' if width % 2 else 'jpeg'}"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            colours = numpy.random.default_rng(width).integers(0, 256, (48, 64, 3), numpy.uint8)
            partial = path.with_stem("partial")
            Image.fromarray(colours).resize((width, width * 3 // 4)).save(partial, compress_level=1)
            partial.replace(path)
        return path

    def serve(self, size: int) -> int:
        upload = Image.open(io.BytesIO(self._files[size]))  # It reads only the header.
        with self.request(upload.width, upload.height), torch.no_grad():
            try:
                return zlib.crc32(self._dim_background(upload))
            finally:
                upload.close()

    def _dim_background(self, upload: Image.Image) -> bytes:
        pixels = torch.from_numpy(numpy.array(upload.convert("RGB")))
        image = pixels.permute(2, 0, 1)[None].float() / 255
        scores = self.models[0](interpolate(image, (240, 320), mode="bilinear"))["out"]
        mask = interpolate(1 - scores.softmax(1)[:, :1], image.shape[2:], mode="bilinear")
        result = (image * mask).mul_(255).byte()[0].permute(1, 2, 0)
        encoded = io.BytesIO()
        Image.fromarray(result.contiguous().numpy()).save(encoded, "jpeg")
        return encoded.getvalue()


class Chain(Load):
    """LR-ASPP masks an image, and MobileNetV2 classifies what is left."""

    def __init__(self, zoo: Path) -> None:
        self.models = [torch.jit.load(zoo / file) for file in (SEGMENTER, VISION.file)]
        self.sizes, self.impossible = VISION.sizes(96), 3 * VISION.largest
        self._values = VISION.values()

    def serve(self, size: int) -> int:
        if size == self.impossible:
            image = self._values[:1].expand(1, 3, size, size)
        else:
            image = self._values[: 3 * size * size].view(1, 3, size, size)
        segmenter, classifier = self.models
        with self.request(image), torch.no_grad():
            background = segmenter(image)["out"].softmax(1)[:, :1].clone()
            return digest_of(classifier(image * (1 - background)))


class AsyncServer(Load):
    """An event loop on 127.0.0.1 hands BERT's work to a pool with a thread for each client."""

    def __init__(self, zoo: Path) -> None:
        self.models = [torch.jit.load(zoo / ATTENTION.file)]
        self.sizes, self.impossible = ATTENTION.sizes(400), 3 * ATTENTION.largest
        (self._tokens,) = tokens(1, self.impossible)
        loop = asyncio.new_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(CLIENTS))
        self._server = loop.run_until_complete(asyncio.start_server(self._answer, "127.0.0.1", 0))
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def _encode(self, length: int) -> int:
        with torch.no_grad():
            return digest_of(self.models[0](self._tokens[:, :length]))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        length = int(await reader.readline())
        try:
            async with self.request(length):
                reply = str(await asyncio.to_thread(self._encode, length))
        except Exception as error:
            reply = f"{name_of(error)} {error}"
        writer.write(reply.encode())
        writer.close()

    def serve(self, size: int) -> int:
        with socket.create_connection(self._server.sockets[0].getsockname()) as connection:
            connection.sendall(f"{size}\n".encode())
            with connection.makefile() as replies:
                reply = replies.read()
        if not reply.isdigit():
            raise RemoteError(*reply.split(" ", 1))
        return int(reply)


LOADS: dict[str, type[Load]] = {
    "greedy": Greedy,
    "beams": Beams,
    "streaming": Streaming,
    "uploads": Uploads,
    "chain": Chain,
    "asyncio": AsyncServer,
}
