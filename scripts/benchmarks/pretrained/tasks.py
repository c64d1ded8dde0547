"""Each task loads a model as its users do. It gives the model, and what serves a drawn request."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from benchmarks.pretrained.inputs import SAMPLE_RATE, passage, photo, speech

Task = tuple[torch.nn.Module, Callable[[random.Random], Any]]
GREEDY = {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}


def _texts(draw: random.Random) -> list[str]:
    return [passage(draw, draw.randint(5, 150)) for _ in range(draw.randint(1, 12))]


def embeddings(name: str) -> Task:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu")
    return model, lambda draw: model.encode(_texts(draw), convert_to_tensor=True)


def reranking(name: str) -> Task:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(name, device="cpu")

    def serve(draw: random.Random) -> Any:
        query = passage(draw, 8)
        return model.predict([(query, text) for text in _texts(draw)], convert_to_tensor=True)

    return model, serve


def generation(name: str, loader: Any, prefix: str = "", **options: Any) -> Task:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = loader.from_pretrained(name, dtype=torch.float32)

    def serve(draw: random.Random) -> Any:
        prompt = tokenizer(prefix + passage(draw, draw.randint(5, 60)), return_tensors="pt")
        return model.generate(**prompt, max_new_tokens=8, **GREEDY, **options).logits

    return model, serve


def transcription(name: str) -> Task:
    processor = transformers.AutoProcessor.from_pretrained(name)
    is_whisper = isinstance(processor, transformers.WhisperProcessor)
    loader = transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
    model = loader.from_pretrained(name)

    def serve(draw: random.Random) -> Any:
        sound = speech(passage(draw, draw.randint(3, 10)))
        inputs = processor(sound, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        if is_whisper:
            return model.generate(**inputs, language="en", max_new_tokens=16, **GREEDY).logits
        return model(**inputs).logits

    return model, serve


def vision(name: str, loader: Any, **options: Any) -> Task:
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = loader.from_pretrained(name)

    def serve(draw: random.Random) -> Any:
        image = photo(draw, draw.randint(160, 400), draw.randint(120, 300))
        return model(**processor(image, return_tensors="pt", **options)).logits

    return model, serve


TASKS: dict[str, Callable[[str], Task]] = {
    "sentence-transformers/all-MiniLM-L6-v2": embeddings,
    "cross-encoder/ms-marco-MiniLM-L6-v2": reranking,
    "distilbert/distilgpt2": partial(generation, loader=transformers.AutoModelForCausalLM),
    "google-t5/t5-small": partial(
        generation,
        loader=transformers.AutoModelForSeq2SeqLM,
        prefix="translate English to German: ",
        num_beams=3,
    ),
    "openai/whisper-tiny": transcription,
    "facebook/wav2vec2-base-960h": transcription,
    "microsoft/resnet-50": partial(vision, loader=transformers.AutoModelForImageClassification),
    "facebook/detr-resnet-50": partial(
        vision, loader=transformers.AutoModelForObjectDetection, do_resize=False
    ),
}
