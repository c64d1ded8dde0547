"""Functions that return small eager models."""

import torch


def small_language_model():
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=256, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=1
    )
    return transformers.GPT2LMHeadModel(config).eval()


def classifier():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 8, 3), torch.nn.ReLU()
    )


class Masked(torch.nn.Module):
    def forward(self, tokens, scale: float = 1.0, mask=None):
        return ((tokens * scale + 1) * (1 if mask is None else mask)).sum(), scale


def masked():
    return Masked()


class Picky(torch.nn.Module):
    """Fails on a few shapes, and says what values it was given."""

    def forward(self, x, y):
        if x.size(0) % 7 == 0:
            raise RuntimeError(f"saw {int(x.sum() * 100)} and {int(y.sum())}")
        return x + 1


def picky():
    return Picky()


class TakesADict(torch.nn.Module):
    def forward(self, batch):
        return batch.get("image") + 1


def takes_a_dict():
    return TakesADict()


def with_a_heavy_import():
    """It has 32 MiB of weights, used twice, and leaves 48 MiB of something else behind."""
    with_a_heavy_import.table = b"x" * (48 << 20)
    layer = torch.nn.Linear(4096, 2048, bias=False)
    return torch.nn.Sequential(layer, torch.nn.ConstantPad1d((0, 2048), 0), layer)


def not_a_module():
    return len
