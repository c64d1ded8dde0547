"""Traffic in which three requests in four are small. Each load gives its model, and what serves."""

import io
import random
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image

from benchmarks.pretrained.inputs import SAMPLE_RATE, passage, photo, speech

Around = Callable[..., AbstractContextManager[Any]]  # memory.request, or what stands in for it.
Service = tuple[torch.nn.Module, Callable[[Any, Around], torch.Tensor]]


class Load(NamedTuple):
    start: Callable[[], Service]
    make_input: Callable[[random.Random, bool], Any]  # The flag says that it is small.
    requests: int
    threads: int  # Intra-op threads.


def _embeddings() -> Service:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return model, lambda texts, _: model.encode(texts, convert_to_tensor=True)


def _texts(draw: random.Random, is_small: bool) -> list[str]:
    if is_small:
        return [passage(draw, draw.randint(4, 24))]
    return [passage(draw, draw.randint(60, 180)) for _ in range(draw.randint(4, 16))]


def _generation() -> Service:
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def serve(task: tuple[str, int], _: Around) -> Any:
        prompt, count = tokenizer(task[0], return_tensors="pt"), task[1]
        options = {"do_sample": False, "pad_token_id": tokenizer.eos_token_id}
        return model.generate(**prompt, min_new_tokens=count, max_new_tokens=count, **options)

    return model, serve


def _prompt(draw: random.Random, is_small: bool) -> tuple[str, int]:
    if is_small:
        return passage(draw, draw.randint(4, 16)), draw.randint(1, 3)
    return passage(draw, draw.randint(60, 200)), draw.randint(12, 24)


def _speech() -> Service:
    processor = transformers.AutoProcessor.from_pretrained("facebook/wav2vec2-base-960h")
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    options = {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt"}
    return model, lambda sound, _: model(**processor(sound, **options)).logits


@cache
def _talk() -> Any:
    return speech(passage(random.Random(0), 60))


def _recording(draw: random.Random, is_small: bool) -> Any:
    seconds = draw.uniform(0.2, 0.5) if is_small else draw.uniform(3, 7)
    return _talk()[: int(seconds * SAMPLE_RATE)]


def _uploads() -> Service:
    processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def serve(upload: bytes, request: Around) -> Any:
        image = Image.open(io.BytesIO(upload))
        with request(*image.size):
            return model(**processor(image, do_resize=False, return_tensors="pt")).logits

    return model, serve


def _upload(draw: random.Random, is_small: bool) -> bytes:
    width = draw.randint(48, 80) if is_small else draw.randint(440, 640)
    photo(draw, width, width * 3 // 4).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


LOADS = {
    "embeddings": Load(_embeddings, _texts, 200, 1),
    "generation": Load(_generation, _prompt, 64, 2),
    "speech": Load(_speech, _recording, 56, 2),
    "uploads": Load(_uploads, _upload, 56, 1),
}


def traffic(load: Load, seed: int) -> list[tuple[bool, Any]]:
    """Every seed has the same requests, in another order."""
    draw = random.Random(0)
    requests = [(n % 4 > 0, load.make_input(draw, n % 4 > 0)) for n in range(load.requests)]
    return random.Random(seed).sample(requests, len(requests))


def digest_of(output: torch.Tensor) -> int:
    return zlib.crc32(output.contiguous().numpy().data)
