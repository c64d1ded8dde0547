"""A request's inputs, as values that TorchScript can take. Only their shapes are kept."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import islice
from types import FunctionType, MethodType, ModuleType

import torch

# As in the C++ library, which reads no deeper and knows an object by this first item.
_MAX_DEPTH = 8
_OBJECT_MARKER = "memplan.object"

# An object may lead to all of a program's data. A key-value cache of 100 layers stays within this.
_MAX_VALUES_IN_OBJECT = 2000

# What these hold is the program, not the request.
_OPAQUE = (int, float, str, torch.nn.Module, type, ModuleType, FunctionType, MethodType)


def outline(inputs: tuple[object, ...], named_inputs: Mapping[str, object]) -> object:
    return _outline((*inputs, *named_inputs.values()), 0)


def _outline(value: object, depth: int) -> object:
    """It has the shape that `value` has in C++, if it has one."""
    if isinstance(value, torch.Tensor | bool):
        return value
    if value is None or depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        parts = [_outline(item, depth + 1) for item in value.values()]
        if parts and all(isinstance(part, torch.Tensor) for part in parts):
            return {str(index): part for index, part in enumerate(parts)}
        return tuple(parts)
    if isinstance(value, list | tuple):
        parts = [_outline(item, depth + 1) for item in value]
        kinds = {type(part) for part in parts}
        return (
            parts if isinstance(value, list) and kinds in ({torch.Tensor}, {int}) else tuple(parts)
        )
    tensors = [] if isinstance(value, _OPAQUE) else _tensors_in(value)
    return (_OBJECT_MARKER, *tensors) if tensors else 0


def _tensors_in(root: object) -> list[torch.Tensor]:
    """Those that a dataclass or another object holds. No property of it is called."""
    tensors, queue, seen = [], [root], set()
    for value in queue:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif value is not None and not isinstance(value, _OPAQUE) and id(value) not in seen:
            seen.add(id(value))
            queue += _parts_of(value, _MAX_VALUES_IN_OBJECT - len(queue))
    return tensors


def _parts_of(value: object, most: int) -> list[object]:
    parts: Iterable[object]
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = value.values()
    elif type(value).__dictoffset__:
        parts = vars(value).values()
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
    else:
        parts = ()
    return list(islice(parts, most))
