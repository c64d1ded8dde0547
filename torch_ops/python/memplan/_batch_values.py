"""Takes rows from a call's inputs, and joins the rows of its outputs.

torch_ops/src/batch_values.cpp has the same rules for TorchScript's values.
"""

import bisect
import enum
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from memplan._nesting import Place, in_words, leaves_of, map_leaves

Call = tuple[tuple[Any, ...], dict[str, Any]]

_INPUT, _OUTPUT = ("input",), ("output",)
_SIMPLE = (type(None), bool, int, float, complex, str, bytes, enum.Enum, torch.dtype, torch.device)
# An image has at most this many channels, so a larger first dimension is more likely a batch.
_MAX_CHANNELS = 4


class UnsplittableError(Exception):
    """A call must run whole. The text continues "... because"."""


def rounding_share_of(dtype: torch.dtype) -> float:
    """Of a tensor's largest value, the share by which a part may differ from the whole."""
    if not dtype.is_floating_point and not dtype.is_complex:
        return 0
    return {torch.float16: 2**-8, torch.bfloat16: 2**-5}.get(dtype, 1e-5)


def _is_array(leaf: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(leaf) is numpy.ndarray and leaf.dtype.kind in "biufc"


def _has_shape(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) or _is_array(leaf)


def _is_plain(leaf: Any) -> bool:
    if type(leaf) not in (torch.Tensor, torch.nn.Parameter):
        return isinstance(leaf, _SIMPLE)
    is_dense = leaf.layout == torch.strided and not leaf.is_nested and not leaf.is_quantized
    return is_dense and leaf.device.type == "cpu"


def _require_plain(value: Any, root: Place) -> None:
    """Any other object may hold rows, or a state that each call changes."""
    for place, leaf in leaves_of(value, root):
        if not _is_plain(leaf) and not (root == _INPUT and _is_array(leaf)):
            raise UnsplittableError(
                f"{in_words(place)} is a {type(leaf).__name__}, "
                "and no plain CPU tensor, number or text"
            )


def _length_of(leaf: Any) -> int | None:
    return len(leaf) if type(leaf) is list or (_has_shape(leaf) and leaf.ndim > 0) else None


def _holds_batches(items: list[Any]) -> bool:
    """As a list of feature maps does, and a list of images does not."""
    least = max(len(items), _MAX_CHANNELS + 1)
    return all(
        _has_shape(item) and item.ndim > 1 and len(item) == len(items[0]) >= least for item in items
    )


def _cloned(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.clone()
    return leaf.copy() if _is_array(leaf) else leaf


def _leaves_agree(one: Any, other: Any, allows_rounding: bool) -> bool:
    if not _has_shape(one) or not _has_shape(other):
        return type(one) is type(other) and (one is other or bool(one == other))
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if _is_array(one):
        return bool(sys.modules["numpy"].array_equal(one, other, equal_nan=True))
    if (is_equal := torch.equal(one, other)) or not (one.is_floating_point() or one.is_complex()):
        return is_equal
    if not allows_rounding and not one.sum().isnan():
        return False
    share = rounding_share_of(one.dtype) if allows_rounding else 0
    largest = float(one.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(one, other, rtol=0, atol=share * largest, equal_nan=True)


def values_agree(one: Any, other: Any, allows_rounding: bool) -> bool:
    left, right = dict(leaves_of(one, ())), dict(leaves_of(other, ()))
    return left.keys() == right.keys() and all(
        _leaves_agree(leaf, right[place], allows_rounding) for place, leaf in left.items()
    )


class Batch:
    """A call's inputs as rows.

    The first tensor or list of items gives their number, and whatever has that many is split. All
    else goes to every part.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        firsts = leaves_of(call, _INPUT, lambda _, items: not _holds_batches(items))
        lengths = (
            _length_of(leaf)
            for _, leaf in firsts
            if not (type(leaf) is list and isinstance(leaf[0], int | float))
        )
        self.rows = next((length for length in lengths if length is not None), 0)

    def _is_row_list(self, place: Place, items: list[Any]) -> bool:
        return len(items) == self.rows and not _holds_batches(items)

    def _is_split(self, leaf: Any) -> bool:
        return _length_of(leaf) == self.rows

    def read(self) -> None:
        """It comes before any method but part(). Raises UnsplittableError."""
        inputs, named = self._call
        _require_plain(dict(enumerate(inputs)) | named, _INPUT)
        leaves = dict(leaves_of(self._call, _INPUT, self._is_row_list))
        self._split = [leaf for leaf in leaves.values() if self._is_split(leaf)]
        self._lists = [leaf for leaf in self._split if type(leaf) is list]
        self._shapes = tuple(
            tuple(leaf.shape[self._is_split(leaf) :])
            for leaf in leaves.values()
            if _has_shape(leaf)
        )
        # Equal for calls that differ only in their tensors' sizes and values.
        self.kind = tuple((place, self._kind_of(leaf)) for place, leaf in leaves.items())

    def _kind_of(self, leaf: Any) -> object:
        if _has_shape(leaf):
            return leaf.dtype, leaf.ndim, self._is_split(leaf)
        return list if type(leaf) is list else repr(leaf)

    def _item_sizes(self, row: int) -> tuple[int, ...]:
        sizes: list[int] = []
        for _, leaf in leaves_of([items[row] for items in self._lists], ()):
            if _has_shape(leaf):
                sizes += leaf.shape
            elif isinstance(leaf, str | bytes):
                sizes.append(len(leaf))
        return tuple(sizes)

    def _rows_by_sizes(self) -> dict[tuple[int, ...], int]:
        return {self._item_sizes(row): row for row in range(self.rows if self._lists else 1)}

    def largest_row(self) -> int:
        """The row that is likely to need the most."""
        return max(self._rows_by_sizes().items(), key=lambda one: math.prod(one[0]))[1]

    def sizes_with(self, row: int) -> object:
        """The sizes of one row, and of all that is not split."""
        return self._shapes, self._item_sizes(row)

    def uneven_sizes(self, chosen: Sequence[int]) -> object:
        """The sizes of these rows' items in lists, if the rows differ in those."""
        sizes = frozenset(map(self._item_sizes, chosen))
        return sizes if len(sizes) > 1 else None

    def unlike_rows(self, count: int) -> list[int]:
        """From 2 to `count` rows, in order, that differ as much as any do.

        A model that pads its items to one size shows that on the extremes of shape and of size.
        """
        by_sizes = self._rows_by_sizes()
        by_aspect = {
            sizes[-1] / max(sizes[-2], 1): row for sizes, row in by_sizes.items() if len(sizes) > 1
        }
        orders: list[dict[Any, int]] = [by_aspect, by_sizes]
        ends = [rows[end(rows)] for rows in orders if len(rows) > 1 for end in (min, max)]
        chosen = set(list(dict.fromkeys(ends))[:count])
        row = 0
        while row < self.rows and len(chosen) < count:
            chosen.add(row)
            row = self._next_unlike(row)
        return sorted(chosen) if len(chosen) > 1 else [0, 1]

    def _next_unlike(self, row: int) -> int:
        """The first later row that differs, or the number of rows."""

        def differ_up_to(last: int) -> bool:
            return not all(
                values_agree(leaf[row:last], leaf[row + 1 : last + 1], False)
                for leaf in self._split
            )

        if row + 1 == self.rows or differ_up_to(row + 1):
            return row + 1
        return bisect.bisect_left(range(self.rows), True, row + 2, key=differ_up_to)

    def _map(self, change: Callable[[Any], Any]) -> Call:
        call: Call = map_leaves(change, self._call, _INPUT, self._is_row_list)
        return call

    def part(self, start: int, count: int) -> Call:
        """Its tensors are views."""
        return self._map(lambda leaf: leaf[start : start + count] if self._is_split(leaf) else leaf)

    def copy_of(self, chosen: list[int]) -> Call:
        """It shares no tensor with the inputs."""

        def copy(leaf: Any) -> Any:
            if not self._is_split(leaf):
                return _cloned(leaf)
            if type(leaf) is list:
                return [map_leaves(_cloned, leaf[row], ()) for row in chosen]
            return leaf[chosen]

        return self._map(copy)


class Joiner:
    """Builds a call's output from its parts. Each tensor is made once, at its full size."""

    def __init__(self, rows: int, row_lists: frozenset[Place]) -> None:
        """`row_lists` are the lists that have an item for each row."""
        self._rows, self._row_lists, self._filled = rows, row_lists, 0
        self._wholes: dict[Place, Any] = {}
        self.joined: Any = None

    def _is_row_list(self, place: Place, items: list[Any]) -> bool:
        return place in self._row_lists

    def _make_room_for(self, leaves: dict[Place, Any], output: Any) -> None:
        """A tensor that the output holds twice is made once."""
        made: dict[int, Any] = {}
        for leaf in leaves.values():
            if isinstance(leaf, torch.Tensor) and id(leaf) not in made:
                made[id(leaf)] = torch.empty(
                    (self._rows, *leaf.shape[1:]),
                    dtype=leaf.dtype,
                    device=leaf.device,
                    memory_format=_memory_format_of(leaf),
                )
            elif type(leaf) is list:
                made[id(leaf)] = []
        self._wholes = {place: made.get(id(leaf), leaf) for place, leaf in leaves.items()}
        wholes = iter(self._wholes.values())
        self.joined = map_leaves(lambda _: next(wholes), output, _OUTPUT, self._is_row_list)

    def add(self, output: Any, count: int) -> None:
        """Takes the parts in order. Raises UnsplittableError."""
        _require_plain(output, _OUTPUT)
        leaves = dict(leaves_of(output, _OUTPUT, self._is_row_list))
        for place, leaf in leaves.items():
            if isinstance(leaf, torch.Tensor | list) and _length_of(leaf) != count:
                raise UnsplittableError(
                    f"{in_words(place)} does not have the batch as its first dimension"
                )
        if self._filled == 0:
            self._make_room_for(leaves, output)
        if leaves.keys() != self._wholes.keys():
            raise UnsplittableError("the output's structure depends on the rows")
        written: dict[int, Any] = {}
        for place, leaf in leaves.items():
            whole = self._wholes[place]
            if not _belongs_in(leaf, whole):
                raise UnsplittableError(f"{in_words(place)} depends on the other rows of its batch")
            if isinstance(whole, torch.Tensor | list):
                if written.setdefault(id(whole), leaf) is not leaf:
                    raise UnsplittableError("the output's structure depends on the rows")
                whole[self._filled : self._filled + count] = leaf
        self._filled += count

    def has_unlike_rows(self) -> bool:
        """If not, the output cannot show whether rows affect each other."""
        return any(
            not values_agree(whole[0], whole[row], True)
            for whole in self._wholes.values()
            for row in range(1, _length_of(whole) or 0)
        )


def _memory_format_of(tensor: torch.Tensor) -> torch.memory_format:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return next((one for one in formats if tensor.is_contiguous(memory_format=one)), formats[0])


def _belongs_in(leaf: Any, whole: Any) -> bool:
    if isinstance(leaf, torch.Tensor) and isinstance(whole, torch.Tensor):
        return leaf.shape[1:] == whole.shape[1:] and leaf.dtype == whole.dtype
    return type(leaf) is type(whole) is list or _leaves_agree(leaf, whole, False)


def row_lists_in(single: Any, whole: Any, rows: int) -> frozenset[Place]:
    """The lists that have one item in the output for one row, and `rows` items in `whole`."""
    lengths: dict[Place, int] = {}

    def note_length(place: Place, items: list[Any]) -> bool:
        lengths[place] = len(items)
        return False

    def has_a_row_each(place: Place, items: list[Any]) -> bool:
        return len(items) == rows and lengths.get(place) == 1

    list(leaves_of(single, _OUTPUT, note_length))
    leaves = leaves_of(whole, _OUTPUT, has_a_row_each)
    return frozenset(place for place, leaf in leaves if type(leaf) is list)
