"""Under memplan exec, makes each outermost call of an nn.Module a run."""

import functools
import weakref
from typing import Any

import torch

from memplan._capture import is_dynamo_tracing, runs_eagerly
from memplan._enable import memory_of
from memplan._library import native
from memplan._record import RECORD

# By id, since a module need not be hashable. True for those that the program plans by itself.
_seen: dict[int, bool] = {}


@runs_eagerly
def _forget(identity: int) -> None:
    _seen.pop(identity, None)
    native.forget(identity)


@runs_eagerly
def _plans_itself(module: torch.nn.Module) -> bool:
    if id(module) not in _seen:
        _seen[id(module)] = False
        finalizer: Any = weakref.finalize(module, _forget, id(module))
        finalizer.atexit = False
        _seen[id(module)] = RECORD not in vars(module) and memory_of(module) is not None
    return _seen[id(module)] or RECORD in vars(module)


def detect_runs() -> None:
    if not native.detect_runs():
        return
    call = torch.nn.Module.__call__
    has_run = native.has_run

    @functools.wraps(call)
    @runs_eagerly
    def call_module(self: torch.nn.Module, /, *inputs: Any, **named_inputs: Any) -> Any:
        if is_dynamo_tracing() or has_run() or _plans_itself(self):
            return call(self, *inputs, **named_inputs)
        with native.Run(None, inputs, named_inputs, self):
            return call(self, *inputs, **named_inputs)

    torch.nn.Module.__call__ = call_module  # type: ignore[method-assign]
