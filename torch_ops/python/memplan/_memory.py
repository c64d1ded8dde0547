"""ModelMemory, with its options and statistics."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from typing_extensions import Unpack

from memplan._declared import Options as Options
from memplan._declared import Stats as Stats
from memplan._library import ScriptMemory

_MAX_DEPTH = 8


class LoadResult(NamedTuple):
    loaded: int
    skipped: list[str]


def _outline(value: object, depth: int = 0) -> object:
    """A value that TorchScript can take, with the shape that `value` has in C++ if it has one."""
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
    return 0


class ModelMemory:
    """The memory of one model, shared by all threads."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._memory: Any = ScriptMemory(tuple(options.items()))

    @contextmanager
    def run(self, *inputs: object, **named_inputs: object) -> Iterator[None]:
        """Serve this thread's allocations. Pass the model's inputs; only their shapes are read."""
        run = self._memory.run(_outline((*inputs, *named_inputs.values())))
        try:
            yield
        except BaseException:
            run.discard()
            raise
        run.close()

    def wait_for_plans(self) -> None:
        self._memory.wait_for_plans()

    def stats(self) -> Stats:
        return Stats(**json.loads(self._memory.stats()))

    def trim(self) -> None:
        """Return the pool's free memory to the system now."""
        self._memory.trim()

    def save(self, path: str | os.PathLike[str]) -> None:
        self._memory.save(os.fspath(path))

    def load(self, path: str | os.PathLike[str]) -> LoadResult:
        """Adopt saved plans. Raises RuntimeError, and changes nothing, for a damaged file."""
        return LoadResult(*self._memory.load(os.fspath(path)))
