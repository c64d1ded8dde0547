"""What differs between torch versions in how they capture programs. None of it imports Dynamo."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _before_dynamo() -> bool:
    return False


_compiler = getattr(torch, "compiler", None)
is_compiling: Callable[[], bool] = getattr(
    _compiler, "is_compiling", getattr(torch._utils, "is_compiling", _before_dynamo)
)
is_tracing: Callable[[], bool] = torch._C._is_tracing


def runs_eagerly(function: _Function) -> _Function:
    """torch.compile does not start a graph at this function, but may in those that it calls."""
    frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        strategy = frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)
    return function


def make_entrance() -> Callable[..., Any]:
    """A function at which torch.compile can start a graph, as it does not in torch.nn's own code.

    Its code is its own, because each code object keeps only a few graphs.
    """

    def entrance(function: Any, inputs: Any, named_inputs: Any) -> Any:
        return function(*inputs, **named_inputs)

    entrance.__code__ = entrance.__code__.replace(co_name=f"entrance_{id(entrance)}")
    return entrance
