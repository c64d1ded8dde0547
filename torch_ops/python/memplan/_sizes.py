"""What a request's memory may follow, from the sizes that were given or from a call's arguments."""

import math
import operator
import sys
from collections import UserDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

_MAX_VALUES = 32
_MAX_SIZE = 2**48
_MAX_DEPTH = 2
_MAX_ITEMS = 4096
# Of the settings in a Hugging Face GenerationConfig, these decide the memory.
_GENERATION_SIZES = ("max_new_tokens", "max_length", "num_beams", "num_return_sequences")


class Sizes(NamedTuple):
    """The name of a kind of request, and then the fields of RequestSizes in C++."""

    name: str
    values: list[int]
    lengths: list[int]
    volume: int
    are_given: bool


def _as_size(number: float) -> int:
    return math.ceil(min(number, _MAX_SIZE)) if number > 0 else 0


def _shape_of(value: object) -> list[int] | None:
    """It runs none of the user's code."""
    if issubclass(type(value), torch.Tensor):
        tensor: Any = value
        with torch._C.DisableTorchFunction():
            dims = [] if tensor.is_nested else tensor.shape
        return [_as_size(dim) for dim in dims if type(dim) is int]
    numpy = sys.modules.get("numpy")
    if numpy is not None and type(value) is numpy.ndarray:
        return list(value.shape)  # type: ignore[attr-defined]
    return None


def given_sizes(name: str, sizes: tuple[Any, ...]) -> Sizes:
    """The volume is the product of the numbers and of the tensors' elements together."""
    values: list[int] = []
    product, elements = 1, 0
    for size in sizes:
        if (shape := _shape_of(size)) is not None:
            values += shape
            elements += math.prod(shape)
            continue
        try:
            number = size if isinstance(size, float) else operator.index(size)
        except TypeError:
            kind = type(size).__name__
            raise TypeError(f"a request's sizes are numbers or tensors, and not {kind}") from None
        if not 0 <= number < math.inf:
            raise ValueError(f"a request's size is {number}, but must be finite and at least 0")
        values.append(_as_size(number))
        product *= max(values[-1], 1)
    if len(values) > _MAX_VALUES:
        raise ValueError(f"a request has {len(values)} sizes, but may have {_MAX_VALUES} at most")
    volume = _as_size(product * max(elements, 1))
    return Sizes(name, values, values, volume, True)


class _Reader:
    """Collects a call's sizes. Calls with other kinds of argument get another signature."""

    def __init__(self) -> None:
        self.signature: list[str] = []
        self.values: list[int] = []
        self.lengths: list[int] = []
        self.volume = 0

    def _add_lengths(self, label: str, lengths: list[int]) -> None:
        self.signature.append(f"{label}[{len(lengths)}]")
        self.values += lengths
        self.lengths += lengths
        self.volume += math.prod(lengths)

    def read(self, label: str, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if len(self.values) >= _MAX_VALUES:
            return
        if kind is int or kind is float:
            self.signature.append(label)
            self.values.append(_as_size(value))
        elif (shape := _shape_of(value)) is not None:
            self._add_lengths(label, shape)
        elif kind is str or kind is bytes or kind is bytearray:
            self._add_lengths(label, [len(value)])
        elif kind is list or kind is tuple:
            self._read_sequence(label, value)
        elif issubclass(kind, dict | UserDict) and depth < _MAX_DEPTH:
            self._read_mapping(
                label, value if issubclass(kind, dict) else vars(value)["data"], depth
            )
        elif kind.__name__ == "GenerationConfig":
            for name in _GENERATION_SIZES:
                self.read(name, vars(value).get(name), depth + 1)

    def _read_sequence(self, label: str, items: list[Any] | tuple[Any, ...]) -> None:
        """A batch is padded to its longest item, so that counts beside its length."""
        longest = 1
        for item in items[:_MAX_ITEMS]:
            if type(item) in (str, bytes, list, tuple):
                longest = max(longest, len(item))
            elif (shape := _shape_of(item)) is not None:
                longest = max(longest, _as_size(math.prod(shape)))
        self._add_lengths(label, [len(items), longest])

    def _read_mapping(self, label: str, items: dict[Any, Any], depth: int) -> None:
        if not issubclass(type(items), dict):
            return
        for _, (key, item) in zip(range(_MAX_VALUES), dict.items(items), strict=False):
            self.read(key if type(key) is str else label, item, depth + 1)


def sizes_of_call(
    name: str, inputs: tuple[Any, ...], named: Mapping[str, Any], may_do_anything: bool
) -> Sizes:
    """With `may_do_anything`, the call's use of malloc is not bounded by its inputs."""
    reader = _Reader()
    for place, value in enumerate(inputs):
        reader.read(str(place), value)
    for label in sorted(named):
        reader.read(label, named[label])
    return Sizes(
        f"{name}({','.join(reader.signature)})",
        reader.values[:_MAX_VALUES],
        reader.lengths,
        _as_size(reader.volume or math.prod(max(value, 1) for value in reader.values)),
        may_do_anything,
    )
