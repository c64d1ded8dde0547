"""Each gives a model, and a function that serves request number n."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
import transformers

from benchmarks.workloads import llama

Program = tuple[torch.nn.Module, Callable[[int], Any]]


def _bert(kind: Any = transformers.BertModel) -> Any:
    config = transformers.BertConfig(
        vocab_size=1000, hidden_size=256, num_hidden_layers=4, num_attention_heads=4,
        intermediate_size=1024,
    )  # fmt: skip
    return kind(config).eval()


def _tokens(number: int, most: int) -> torch.Tensor:
    draw = random.Random(number)
    shape = draw.randint(1, 2), draw.randint(8, most)
    return torch.randint(1000, shape, generator=torch.Generator().manual_seed(number))


def _encoding(model: Any) -> Program:
    def serve(number: int) -> Any:
        tokens = _tokens(number, 192)
        return model(input_ids=tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state

    return model, serve


def int8() -> Program:
    return _encoding(torch.ao.quantization.quantize_dynamic(_bert(), {torch.nn.Linear}))


def bf16() -> Program:
    model, serve = _encoding(_bert())
    return model, torch.autocast("cpu", torch.bfloat16)(serve)


def generation(beams: int) -> Program:
    model = llama()
    settings = {"num_beams": beams, "min_new_tokens": 16, "max_new_tokens": 16, "pad_token_id": 0}
    return model, lambda number: model.generate(_tokens(number, 48)[:1], **settings)


def pipeline() -> Program:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(900))]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    model = _bert(transformers.BertForSequenceClassification)
    classify = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device="cpu"
    )

    def serve(number: int) -> Any:
        text = " ".join(f"w{token % 900}" for token in _tokens(number, 128)[0].tolist())
        return torch.tensor(classify(text)[0]["score"])

    return model, serve


def faster_rcnn() -> Program:
    detection = torchvision.models.detection
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None).eval()

    def serve(number: int) -> Any:
        image = torch.rand(3, 320, 320, generator=torch.Generator().manual_seed(number))
        return model([image])[0]["boxes"]

    return model, serve


def compiled() -> Program:
    layer = torch.nn.Sequential(
        torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)
    )
    model: Any = torch.compile(torch.nn.Sequential(layer, torch.nn.LayerNorm(256), layer).eval())
    rows = torch.randn(512, 256)
    return model, lambda _: model(rows)


# With the number of requests in the warm-up, and again after it.
PROGRAMS: dict[str, tuple[Callable[[], Program], int]] = {
    "encoder": (lambda: _encoding(_bert()), 40),
    "greedy": (partial(generation, 1), 16),
    "beam_search": (partial(generation, 3), 16),
    "pipeline": (pipeline, 60),
    "faster_rcnn": (faster_rcnn, 8),
    "int8": (int8, 60),
    "bf16": (bf16, 40),
    "compiled": (compiled, 40),
}
