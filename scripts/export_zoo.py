"""Export the model zoo: real architectures with seeded random weights, as TorchScript.

Each model leaves NAME.pt and NAME.inputs.pt, a sample request for `--inputs`.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# From torch 2.16 on, these have no public names.
from torch.jit._script import script
from torch.jit._trace import trace

Export = tuple[Any, tuple[Any, ...]]  # a TorchScript module and its sample inputs
GPT2_LAYERS, GPT2_HEADS, GPT2_WIDTH = 4, 4, 256


def calibrate(model: nn.Module, images: Tensor) -> nn.Module:
    """Fit the batch norms. Random weights alone shrink activations to zeros and denormals."""
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            module.train()
    model(images)
    return model.eval()


def classifier(name: str) -> Export:
    import torchvision

    model = calibrate(torchvision.models.get_model(name), torch.randn(2, 3, 224, 224))
    inputs = (torch.randn(1, 3, 224, 224),)
    return trace(model, inputs), inputs


def lraspp() -> Export:
    import torchvision

    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    inputs = (torch.randn(1, 3, 520, 520),)
    return script(calibrate(model, torch.randn(2, 3, 224, 224))), inputs


def fast_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Fast NMS (Bolya et al., 2019). torchvision's own is an operator that LibTorch lacks."""
    best = scores.argsort(descending=True)[:1000]
    low, high = boxes[best, :2], boxes[best, 2:]
    area = (high - low).prod(1)
    shared = (torch.min(high[:, None], high) - torch.max(low[:, None], low)).clamp(min=0).prod(2)
    overlaps = shared > iou_threshold * (area[:, None] + area - shared)
    suppressed = (overlaps & (idxs[best, None] == idxs[best])).triu(1).any(0)
    return best[~suppressed]


def only_in_training(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    raise RuntimeError("this export cannot be trained")


def ssdlite() -> Export:
    import torchvision

    torchvision.ops.boxes.batched_nms = fast_nms
    torchvision.ops.boxes.box_iou = only_in_training  # It names a torchvision operator too.
    # At this threshold, how many boxes pass depends on the image.
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, score_thresh=0.04
    )
    inputs = ([torch.rand(3, 320, 320)],)
    return script(calibrate(model, torch.rand(2, 3, 320, 320))), inputs


class Bert(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = transformers.BertModel(config)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden: Tensor = self.bert(input_ids=tokens).last_hidden_state
        return hidden


def bert() -> Export:
    inputs = (torch.randint(0, 30000, (1, 128)),)
    return trace(Bert().eval(), inputs), inputs


class Gpt2Step(nn.Module):
    """One decoding step. The cache is [layer, key or value, batch, head, position, channel]."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.GPT2Config(n_layer=GPT2_LAYERS, n_head=GPT2_HEADS, n_embd=GPT2_WIDTH)
        self.gpt2 = transformers.GPT2LMHeadModel(config)

    def forward(self, token: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        body: Any = self.gpt2.transformer
        hidden = body.wte(token) + body.wpe.weight[cache.size(4)]
        grown = []
        for block, past in zip(body.h, cache.unbind(), strict=True):
            query, key, value = (
                part.unflatten(2, (GPT2_HEADS, -1)).transpose(1, 2)
                for part in block.attn.c_attn(block.ln_1(hidden)).split(GPT2_WIDTH, 2)
            )
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
            attended = nn.functional.scaled_dot_product_attention(query, key, value)
            hidden = hidden + block.attn.c_proj(attended.transpose(1, 2).flatten(2))
            hidden = hidden + block.mlp(block.ln_2(hidden))
            grown += [key, value]
        logits = self.gpt2.lm_head(body.ln_f(hidden))
        return logits, torch.stack(grown).unflatten(0, (GPT2_LAYERS, 2))


def gpt2_step() -> Export:
    cache = torch.randn(GPT2_LAYERS, 2, 1, GPT2_HEADS, 64, GPT2_WIDTH // GPT2_HEADS)
    inputs = (torch.randint(0, 50000, (1, 1)), cache)
    return trace(Gpt2Step().eval(), inputs), inputs


class Lstm(nn.Module):
    """An LSTM whose time loop is in the graph."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(128, 256)
        self.head = nn.Linear(256, 32)

    def forward(self, sequence: Tensor) -> Tensor:
        hidden = torch.zeros(sequence.size(1), 256)
        state = torch.zeros(sequence.size(1), 256)
        for step in range(sequence.size(0)):
            hidden, state = self.cell(sequence[step], (hidden, state))
        scores: Tensor = self.head(hidden)
        return scores


def lstm() -> Export:
    return script(Lstm().eval()), (torch.randn(32, 8, 128),)


def perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for narrow, wide in pairwise(widths):
        layers += [nn.Linear(narrow, wide), nn.ReLU()]
    return nn.Sequential(*layers)


class Dlrm(nn.Module):
    """Embedding bags, a dense tower and their pairwise products (Naumov et al., 2019)."""

    def __init__(self, tables: int = 16, width: int = 32) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(10000, width, mode="sum") for _ in range(tables))
        self.bottom = perceptron(13, 256, 64, width)
        self.top = nn.Sequential(
            perceptron(width + (tables + 1) ** 2, 256, 64), nn.Linear(64, 1), nn.Sigmoid()
        )

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        tower = self.bottom(dense)
        pooled = [bag(sparse[:, table]) for table, bag in enumerate(self.bags)]
        features = torch.stack([tower, *pooled], 1)
        products = torch.bmm(features, features.transpose(1, 2)).flatten(1)
        clicks: Tensor = self.top(torch.cat([tower, products], 1))
        return clicks


def dlrm() -> Export:
    inputs = (torch.randn(32, 13), torch.randint(0, 10000, (32, 16, 4)))
    return trace(Dlrm().eval(), inputs), inputs


CLASSIFIERS = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "squeezenet1_1",
    "densenet121",
)
ZOO: dict[str, Callable[[], Export]] = {
    **{name: partial(classifier, name) for name in CLASSIFIERS},
    "lraspp_mobilenet_v3_large": lraspp,
    "ssdlite320": ssdlite,
    "bert": bert,
    "gpt2_step": gpt2_step,
    "lstm": lstm,
    "dlrm": dlrm,
}


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        module, inputs = ZOO[name]()
    torch.save(inputs, folder / f"{name}.inputs.pt")
    partial_file = folder / f"{name}.partial"
    module.save(str(partial_file))
    partial_file.replace(folder / f"{name}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", choices=ZOO, help="default: all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The tracer warns about every size that a model reads.
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models or ZOO:
        export(name, arguments.folder)
        print(arguments.folder / f"{name}.pt", flush=True)


if __name__ == "__main__":
    main()
