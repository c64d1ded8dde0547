"""What differs between torch versions in how they capture programs. None of it imports Dynamo."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _never() -> bool:
    return False


_compiler = getattr(torch, "compiler", None)
# Always false, except that Dynamo takes it to be true in the code that it traces.
is_dynamo_tracing: Callable[[], bool] = getattr(
    _compiler, "is_dynamo_compiling", getattr(torch._utils, "is_compiling", _never)
)
_is_any_thread_compiling: Callable[[], bool] = getattr(_compiler, "is_compiling", _never)
_frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
# Sets what Dynamo does with this thread's new frames, and returns what it did before.
_set_compiler: Callable[[object], object] = getattr(_frames, "set_eval_frame", lambda _: None)


def runs_eagerly(function: _Function) -> _Function:
    """torch.compile does not start a graph at this function, but may in those that it calls."""
    if hasattr(_frames, "set_code_exec_strategy"):
        actions = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(_frames, "skip_code"):
        _frames.skip_code(function.__code__)
    return function


@runs_eagerly
def is_capturing() -> bool:
    """Whether this thread is recording a program, which must hold no run.

    torch.export sets a flag for the whole process, but fakes tensors only on its own thread.
    """
    if is_dynamo_tracing() or torch._C._is_tracing():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and _is_any_thread_compiling()


class CompilerPause:
    """While it is entered, torch.compile starts no graph on this thread, but for around()."""

    @runs_eagerly
    def __enter__(self) -> "CompilerPause":
        self._compiler = _set_compiler(None)
        return self

    @runs_eagerly
    def __exit__(self, *error: object) -> None:
        _set_compiler(self._compiler)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def resumed(*arguments: Any) -> Any:
            _set_compiler(self._compiler)
            try:
                return function(*arguments)
            finally:
                _set_compiler(None)

        return resumed


def make_entrance() -> Callable[..., Any]:
    """A function at which torch.compile can start a graph, as it does not in torch.nn's own code.

    Its code is its own, because each code object keeps only a few graphs.
    """

    def entrance(function: Any, inputs: Any, named_inputs: Any) -> Any:
        return function(*inputs, **named_inputs)

    entrance.__code__ = entrance.__code__.replace(co_name=f"entrance_{id(entrance)}")
    return entrance
