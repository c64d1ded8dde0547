"""The errors that a service can tell from the rest."""

import traceback
from typing import Any, Literal

import torch

from memplan._library import native

_OutOfMemoryError: Any = getattr(torch, "OutOfMemoryError", None) or torch.cuda.OutOfMemoryError


class MemoryLimitError(_OutOfMemoryError):
    """A request or a tensor was refused under memory_limit, or waited past max_wait_seconds."""

    reason: Literal["too_large", "busy", "exhausted"] = "busy"
    needed_bytes = 0
    available_bytes = 0

    def __init__(self, *arguments: object) -> None:
        """The fields come from the message, so they survive being sent to another process."""
        super().__init__(*arguments)
        if found := native.refusal_in(str(self).encode(errors="replace")):
            _, self.reason, self.needed_bytes, self.available_bytes = found


def raise_if_refusal(error: BaseException) -> None:
    """Gives its own type back to a refusal that TorchScript or AOTInductor has passed on.

    It also frees the refused work's tensors. The error's frames hold them, often in a cycle that
    an idle process never collects, and the next request needs their room.
    """
    if isinstance(error, MemoryLimitError):
        traceback.clear_frames(error.__traceback__)
    elif type(error) is RuntimeError and (
        found := native.refusal_in(str(error).encode(errors="replace"))
    ):
        traceback.clear_frames(error.__traceback__)
        raise MemoryLimitError(found[0].decode(errors="replace")) from None


def can_serve() -> bool:
    """For a liveness probe: false while other memory leaves no room for ordinary requests."""
    return native.can_serve()
