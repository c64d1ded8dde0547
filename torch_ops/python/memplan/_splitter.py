"""What split_batches needs of Python: how to open and build its values, and how to call a model."""

import copy
import dataclasses
import enum
import sys
from collections import UserDict, namedtuple
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES

from memplan._capture import CompilerPause, is_capturing, runs_eagerly
from memplan._errors import MemoryLimitError, raise_if_refusal
from memplan._library import native

Call = tuple[tuple[Any, ...], dict[str, Any]]
# Takes a call's positional and named inputs, and calls the model in a run.
Serve = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_Build = Callable[[list[Any]], Any]

_TENSOR, _LIST, _CONTAINER, _NUMBER, _PLAIN, _OTHER = range(6)  # As Value::Kind in C++.
_PLAIN_TYPES = (type(None), complex, str, bytes, enum.Enum, torch.dtype, torch.device)
# Their hooks compute a weight, or gather what the call itself returns.
_LIBRARIES_WITH_HARMLESS_HOOKS = ("torch.nn.utils.", "transformers.")


def _with_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    twin = copy.copy(value)
    for name, attribute in attributes.items():
        object.__setattr__(twin, name, attribute)
    return twin


def _open_container(value: Any) -> tuple[dict[Any, Any], _Build] | None:
    kind: Any = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields") and kind not in SUPPORTED_NODES:
        kind = namedtuple
    if (node := SUPPORTED_NODES.get(kind)) is not None:
        items, context = node.flatten_fn(value)
        is_keyed = isinstance(value, dict) and len(value) == len(items)
        keyed = dict(zip(value, items, strict=True)) if is_keyed else dict(enumerate(items))
        return keyed, lambda others: node.unflatten_fn(others, context)
    if isinstance(value, UserDict):  # As a tokenizer's BatchEncoding is.
        return value.data, lambda others: _with_attributes(
            value, {"data": dict(zip(value.data, others, strict=True))}
        )
    if dataclasses.is_dataclass(kind) and not isinstance(value, dict):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        fields = {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})
        return fields, lambda others: _with_attributes(
            value, dict(zip(fields, others, strict=True))
        )
    return None


@dataclasses.dataclass
class _Call:
    """What native/batches.cpp asks. An obstacle continues "... because"."""

    model: Any
    serve: Serve | None = None
    serves_own_hooks: bool = False

    @staticmethod
    def open(value: Any) -> tuple[int, str, Any, _Build]:
        """Its kind, its text, its tensor or its items by key, and what builds its like."""
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind in (torch.Tensor, torch.nn.Parameter):
            return _TENSOR, "Tensor", value, itemgetter(0)
        if numpy is not None and kind is numpy.ndarray and value.dtype.char in "?bBhilqefdFD":
            tensor = torch.from_numpy(numpy.require(value, value.dtype.char, "CW"))
            return _TENSOR, "ndarray", tensor, lambda parts: parts[0].numpy()
        if isinstance(value, (int, float, *_PLAIN_TYPES)):
            is_number = isinstance(value, int | float)
            return _NUMBER if is_number else _PLAIN, repr(value), None, lambda _: value
        if (opened := _open_container(value)) is None:
            return _OTHER, kind.__name__, None, lambda _: value
        return _LIST if kind is list else _CONTAINER, kind.__name__, *opened

    def obstacle(self) -> str | None:
        for module in self.model.modules() if self.model is not None else ():
            if getattr(module, "training", False):
                return "the model is in training mode"
            if module is self.model and not self.serves_own_hooks:
                continue
            for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
                library = str(getattr(hook, "__module__", ""))
                if not library.startswith(_LIBRARIES_WITH_HARMLESS_HOOKS):
                    return "a forward hook would see the parts in place of the batch"
        return None

    def serve_part(self, call: Call) -> tuple[Any, str | None]:
        """If the inputs are at fault, the whole call raises the error that the user expects."""
        assert self.serve is not None
        try:
            return self.serve(*call), None
        except (MemoryLimitError, MemoryError):
            raise
        except Exception as error:
            raise_if_refusal(error)
            return None, f"the model raises {type(error).__name__} on a part of the batch"


class Splitter:
    """Splits the calls of the models that share one memory."""

    def __init__(self, memory: native.Memory) -> None:
        self.memory = memory
        self._sizer = native.PartSizer(memory)

    @runs_eagerly
    def call(self, model: Any, name: str, serve: Serve, call: Call) -> Any:
        """`name` is the method that `serve` calls."""
        if is_capturing():
            return serve(*call)
        with CompilerPause() as pause:
            host = _Call(model, pause.around(serve), name == "__call__")
            # A shallow copy shares the memory, and may compute something else.
            return self._sizer.serve(host, call, hash((id(model), name)))

    def predict(self, call: Call) -> int | None:
        """With a large call's parts and joined outputs."""
        return self._sizer.predict(_Call(None), call)
