"""Makes a call a run, for enable and wrap alike."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from memplan._capture import is_compiling, is_tracing, runs_eagerly
from memplan._library import native
from memplan._memory import ModelMemory


@runs_eagerly
def call_in_run(
    memory: ModelMemory,
    model: object,
    function: Callable[..., Any],
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
) -> Any:
    """A program that is being captured must not hold the run."""
    if is_compiling() or is_tracing():
        return function(*inputs, **named_inputs)
    if not memory._is_enabled:
        return memory._entrance(function, inputs, named_inputs)
    with native.Run(memory, inputs, named_inputs, model):
        return memory._entrance(function, inputs, named_inputs)


class StandIn:
    """Passes for the method in `__wrapped__`, whose place it takes among a model's attributes."""

    __wrapped__: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """inspect finds a file only for a function, and torch.jit.script needs the file."""
        caller = sys._getframe(1).f_back
        return FunctionType if caller and caller.f_code.co_name == "getfile" else type(self)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()

    def __repr__(self) -> str:
        return f"<planned {self.__wrapped__!r}>"
