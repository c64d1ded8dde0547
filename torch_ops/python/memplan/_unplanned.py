"""Warns when an enabled model is served through a method whose calls are no runs.

The sign is that one of its layers is called outside a run. Only nn.Module sees that, at a cost to
every module's call, so a model is watched only until its first run or its warning.
"""

import sys
import weakref
from types import FrameType
from typing import Any

import torch

from memplan._capture import is_capturing, runs_eagerly
from memplan._library import native
from memplan._record import RECORD

# For each model's id: a weak reference to it, and its layers' ids.
watched: dict[int, tuple[weakref.ref[torch.nn.Module], set[int]]] = {}


class _WatchedCall:
    """Takes the place of nn.Module._call_impl. It hands out the plain one, so it adds no frame."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    @runs_eagerly
    def __get__(self, layer: Any, owner: Any = None) -> Any:
        if layer is not None and not is_capturing() and not native.has_run():
            for reference, layers in watched.copy().values():
                if id(layer) in layers and RECORD not in vars(layer):
                    _warn(reference(), sys._getframe().f_back)
        return self.plain.__get__(layer, owner)

    def __getattr__(self, name: str) -> Any:
        """torch.compile's guards read the function's code from the class."""
        return getattr(self.plain, name)


@runs_eagerly
def _warn(model: Any, frame: FrameType | None) -> None:
    """Names the outermost method of the model that is under way, if there is one."""
    method = None
    while model is not None and frame is not None:
        code = frame.f_code
        if code.co_argcount > 0 and hasattr(type(model), code.co_name):
            method = code.co_name if frame.f_locals.get(code.co_varnames[0]) is model else method
        frame = frame.f_back
    record = vars(model).get(RECORD) if method is not None else None
    if record is None or method in (
        *record.methods,
        "__init__",
        "_call_impl",
        "_wrapped_call_impl",
    ):
        return
    if stop_watching(id(model)):
        record.memory._native.warn(
            f"{method}() calls the model's layers outside a run, so they are not planned. "
            f'Pass methods=["{method}"] to enable.'
        )


def watch(model: torch.nn.Module) -> None:
    identity = id(model)
    layers, unseen = set(), [model]  # Not modules(), which needs them to be hashable.
    while unseen:
        for child in vars(unseen.pop()).get("_modules", {}).values():
            if child is not None and id(child) not in layers:
                layers.add(id(child))
                unseen.append(child)
    if layers:
        watched[identity] = weakref.ref(model, lambda _: stop_watching(identity)), layers
        _update_hook()


@runs_eagerly
def stop_watching(identity: int) -> bool:
    """True for only one of the threads that call it for a model."""
    was_watched = watched.pop(identity, None) is not None
    if was_watched:
        _update_hook()
    return was_watched


@runs_eagerly
def _update_hook() -> None:
    """It needs no lock: a race can only leave the hook on with nothing to watch, or off early."""
    module: Any = torch.nn.Module
    present = vars(module)["_call_impl"]
    if bool(watched) != isinstance(present, _WatchedCall):
        module._call_impl = _WatchedCall(present) if watched else module._call_impl
