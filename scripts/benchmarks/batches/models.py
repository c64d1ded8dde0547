"""Eager models, each with a batch and the way to make one of any size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from export_zoo import calibrate
from torch import Tensor, nn

from benchmarks.workloads import wav2vec2

Inputs = tuple[Any, ...]


class Load(NamedTuple):
    make_model: Callable[[], nn.Module]
    make_inputs: Callable[[int], Inputs]  # On the default device.
    rows: int


def images(side: int, rows: int) -> Inputs:
    return (torch.rand(rows, 3, side, side),)


def listed_images(rows: int) -> Inputs:
    return ([torch.rand(3, 320, 320) for _ in range(rows)],)


def masked_tokens(length: int, rows: int) -> Inputs:
    mask = torch.arange(length) < torch.randint(length // 2, length, (rows, 1))
    return torch.randint(1000, (rows, length)), mask.long()


def sound(rows: int) -> Inputs:
    return (torch.randn(rows, 32_000),)


def classifier(name: str) -> nn.Module:
    import torchvision

    return calibrate(torchvision.models.get_model(name), torch.rand(2, 3, 128, 128))


def detector() -> nn.Module:
    """Random weights give thousands of boxes nearly one score, so only the best few are kept."""
    import torchvision

    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, detections_per_img=3, topk_candidates=20
    )
    return calibrate(model, torch.rand(2, 3, 320, 320))


def text_encoder(model_type: str, **sizes: int) -> nn.Module:
    import transformers

    auto: Any = transformers.AutoModel
    config = transformers.AutoConfig.for_model(model_type, vocab_size=1000, **sizes)
    model: nn.Module = auto.from_config(config)
    return model.eval()


BERT = partial(
    text_encoder, "bert",
    hidden_size=192, num_hidden_layers=2, num_attention_heads=6, intermediate_size=768,
)  # fmt: skip
DISTILBERT = partial(text_encoder, "distilbert", dim=128, n_layers=2, n_heads=4, hidden_dim=512)

LOADS = {
    "mobilenet_v2": Load(partial(classifier, "mobilenet_v2"), partial(images, 224), 32),
    "resnet18": Load(partial(classifier, "resnet18"), partial(images, 160), 64),
    "squeezenet1_1": Load(partial(classifier, "squeezenet1_1"), partial(images, 224), 64),
    "mobilenet_v3_small": Load(
        partial(classifier, "mobilenet_v3_small"), partial(images, 224), 256
    ),
    "ssdlite320": Load(detector, listed_images, 32),
    "bert": Load(BERT, partial(masked_tokens, 384), 128),
    "distilbert": Load(DISTILBERT, partial(masked_tokens, 256), 256),
    "wav2vec2": Load(wav2vec2, sound, 64),
}


class Then(nn.Module):
    def __init__(self, last_step: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))
        self.last_step = last_step

    def forward(self, rows: Tensor) -> Tensor:
        return self.last_step(self.layers(rows))


def attend_across_rows(rows: Tensor) -> Tensor:
    pooled = rows.mean(1)
    return (pooled @ pooled.T).softmax(1) @ pooled


# Each takes a tensor of [rows, 64, 64].
MIXING_ROWS: dict[str, Callable[[], nn.Module]] = {
    "normalises across rows": lambda: Then(nn.BatchNorm1d(64, track_running_stats=False)),
    "attends across rows": lambda: Then(attend_across_rows),
    "returns a mean": lambda: Then(torch.mean),
    "sequence-first encoder": lambda: nn.TransformerEncoderLayer(64, 4, 256),
    "sequence-first LSTM": lambda: nn.LSTM(64, 64),
}
