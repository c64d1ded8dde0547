"""Walks through the containers that hold a call's inputs and outputs."""

import copy
import dataclasses
from collections import UserDict, namedtuple
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils._pytree import SUPPORTED_NODES

# Where a value lies: "input" or "output", and then a key, a field or an index for each container.
Place = tuple[object, ...]
LeafTest = Callable[[Place, Any], bool]
_Opened = tuple[dict[Any, Any], Callable[[list[Any]], Any]]

_MAX_DEPTH = 16


def in_words(place: Place) -> str:
    return str(place[0]) + "".join(f"[{key!r}]" for key in place[1:])


def no_list(place: Place, items: Any) -> bool:
    return False


def _with_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    twin = copy.copy(value)
    for name, attribute in attributes.items():
        object.__setattr__(twin, name, attribute)
    return twin


def _open(value: Any) -> _Opened | None:
    """A container's items by key, and what builds its like from other items."""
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


def _open_at(place: Place, value: Any, is_leaf: LeafTest) -> _Opened | None:
    if len(place) > _MAX_DEPTH or (type(value) is list and is_leaf(place, value)):
        return None
    return _open(value)


def leaves_of(value: Any, place: Place, is_leaf: LeafTest = no_list) -> Iterator[tuple[Place, Any]]:
    """A list that passes the test is a leaf too, and so is whatever lies too deep."""
    if (opened := _open_at(place, value, is_leaf)) is None:
        yield place, value
        return
    for key, item in opened[0].items():
        yield from leaves_of(item, (*place, key), is_leaf)


def map_leaves(
    change: Callable[[Any], Any], value: Any, place: Place, is_leaf: LeafTest = no_list
) -> Any:
    """New containers around the changed leaves."""
    if (opened := _open_at(place, value, is_leaf)) is None:
        return change(value)
    items, build = opened
    return build([map_leaves(change, item, (*place, key), is_leaf) for key, item in items.items()])
