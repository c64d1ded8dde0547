"""Stand-ins for a model, which allocate as one does and compute little."""

import torch


def inputs(rows: int) -> torch.Tensor:
    return torch.randn(rows, 1)


def weights(width: int = 256) -> torch.Tensor:
    """At the default width, an activation takes 1 KB a row."""
    return torch.randn(width)


def block(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """A residual block, with three activations live at its peak."""
    h = x * w
    return h + h.relu()


def pooled(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return block(x, w).mean(0)
