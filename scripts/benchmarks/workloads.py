"""Models with free dimensions, and the requests that they take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

Ranges = tuple[tuple[int, int], ...]  # Inclusive, one for each free dimension.


@dataclass(frozen=True)
class Workload:
    model: Callable[..., Any]
    inputs: Callable[..., tuple[Any, ...]]  # From the free dimensions, on the default device.
    small: Ranges
    most: tuple[int, ...]  # No request goes beyond these.


def images(batch: int, height: int, width: int) -> tuple[Tensor]:
    return (torch.rand(batch, 3, height, width),)


def tokens(batch: int, length: int) -> tuple[Tensor]:
    return (torch.randint(0, 1000, (batch, length)),)


def sound(batch: int, length: int) -> tuple[Tensor]:
    return (torch.randn(batch, length),)


class Hidden(nn.Module):
    """A Hugging Face encoder that takes and gives plain tensors, so that it can be traced."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, values: Tensor) -> Tensor:
        hidden: Tensor = self.encoder(values).last_hidden_state
        return hidden


def eager_attention_bert() -> nn.Module:
    import transformers

    config = transformers.BertConfig(
        hidden_size=192, num_hidden_layers=3, num_attention_heads=12, intermediate_size=768,
        max_position_embeddings=4096, attn_implementation="eager",
    )  # fmt: skip
    return Hidden(transformers.BertModel(config)).eval()


def wav2vec2() -> nn.Module:
    """Seven strided 1-d convolutions, and two layers of attention."""
    import transformers

    config = transformers.Wav2Vec2Config(
        hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=512,
        conv_dim=(128,) * 7,
    )  # fmt: skip
    return Hidden(transformers.Wav2Vec2Model(config)).eval()


def llama() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=8000, hidden_size=256, intermediate_size=768, num_hidden_layers=4,
        num_attention_heads=8, num_key_value_heads=4, max_position_embeddings=4096,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).eval()


def decoding() -> Workload:
    import transformers

    model = llama()
    config = model.config

    def inputs(batch: int, past: int) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(config=config)
        for layer in range(config.num_hidden_layers):
            shape = (batch, config.num_key_value_heads, past, config.head_dim)
            cache.update(torch.randn(shape), torch.randn(shape), layer)
        return *tokens(batch, 1), cache

    def step(token: Tensor, cache: Any) -> Any:
        return model(token, past_key_values=cache)

    return Workload(step, inputs, ((1, 4), (8, 128)), (16, 2048))


def saved(zoo: Path, name: str, *rest: Any) -> Workload:
    return Workload(torch.jit.load(zoo / f"{name}.pt"), *rest)


def workloads(zoo: Path) -> dict[str, Callable[[], Workload]]:
    vision = images, ((1, 3), (64, 160), (64, 160)), (8, 1024, 1024)
    in_zoo: dict[str, tuple[Any, ...]] = {
        **dict.fromkeys(
            ("resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0"),
            vision,
        ),
        **dict.fromkeys(("squeezenet1_1", "densenet121", "lraspp_mobilenet_v3_large"), vision),
        "ssdlite320": (
            lambda height, width: ([torch.rand(3, height, width)],),
            ((200, 400), (200, 400)),
            (2000, 2000),
        ),
        "bert": (tokens, ((1, 4), (8, 64)), (16, 512)),
        "gpt2_step": (
            lambda batch, past: (*tokens(batch, 1), torch.randn(4, 2, batch, 4, past, 64)),
            ((1, 4), (8, 128)),
            (16, 1000),
        ),
        "lstm": (
            lambda steps, batch: (torch.randn(steps, batch, 128),),
            ((4, 32), (1, 16)),
            (256, 128),
        ),
        "dlrm": (
            lambda batch, bag: (torch.randn(batch, 13), torch.randint(0, 10000, (batch, 16, bag))),
            ((1, 128), (1, 8)),
            (1280, 32),
        ),
    }
    return {
        **{name: partial(saved, zoo, name, *rest) for name, rest in in_zoo.items()},
        "eager_attention": lambda: Workload(
            eager_attention_bert(), tokens, ((1, 4), (8, 96)), (32, 1024)
        ),
        "llama_prefill": lambda: Workload(llama(), tokens, ((1, 4), (8, 64)), (16, 1024)),
        "llama_decode": decoding,
        "wav2vec2": lambda: Workload(wav2vec2(), sound, ((1, 3), (4000, 24000)), (8, 240000)),
    }
