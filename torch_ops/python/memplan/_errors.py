"""The errors that a service can tell from the rest."""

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


class ArrayLimitError(MemoryLimitError, MemoryError):
    """What a request makes of NumPy's MemoryError, which has no way to say why."""


def _drop_frames(error: BaseException) -> None:
    """They hold the refused work's tensors, whose room the next request needs."""
    first = error.__traceback__
    if first is None or (last := first.tb_next) is None:
        return
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    where = f"It was raised in {code.co_name}, at {code.co_filename}:{last.tb_lineno}."
    vars(error).setdefault("__notes__", [where])
    first.tb_next = None


def raise_if_refusal(error: BaseException) -> None:
    """Gives its own type back to a refusal that TorchScript, AOTInductor or NumPy passed on."""
    if isinstance(error, MemoryLimitError):
        _drop_frames(error)
    elif isinstance(error, MemoryError) and (found := native.latest_refusal()):
        _drop_frames(error)
        raise ArrayLimitError(found[0].decode(errors="replace")) from None
    elif type(error) is RuntimeError and (
        found := native.refusal_in(str(error).encode(errors="replace"))
    ):
        _drop_frames(error)
        raise MemoryLimitError(found[0].decode(errors="replace")) from None


def can_serve() -> bool:
    """For a liveness probe: false once other memory has left no room for ordinary requests."""
    return native.can_serve()
