"""ModelMemory, with its options and statistics."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from typing_extensions import Unpack

from memplan._declared import Options as Options
from memplan._declared import Stats as Stats
from memplan._errors import raise_if_refusal
from memplan._library import ScriptMemory
from memplan._outline import outline


class LoadResult(NamedTuple):
    loaded: int
    skipped: list[str]


class PlanInfo(NamedTuple):
    inputs: str  # As --input takes them, such as "1,3,224,224 int64:1,8".
    arena_bytes: int
    bound_bytes: int


class ModelMemory:
    """The memory of one model, shared by all threads."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._memory: Any = ScriptMemory(tuple(options.items()))

    @contextmanager
    def run(self, *inputs: object, **named_inputs: object) -> Iterator[None]:
        """Serve this thread's allocations. Pass the model's inputs; only their shapes are read."""
        run = None
        try:
            run = self._memory.run(outline(inputs, named_inputs))
            yield
        except BaseException as error:
            if run is not None:
                run.discard()
            raise_if_refusal(error)
            raise
        run.close()

    def predict(self, *inputs: object, **named_inputs: object) -> int | None:
        """An upper estimate of the most tensor bytes that such a request will hold.

        Meta tensors will do. None if the runs so far give no basis for one.
        """
        estimate: int | None = self._memory.predict(outline(inputs, named_inputs))
        return estimate

    def plans(self) -> list[PlanInfo]:
        """Those that were traced or loaded. The plans of other shapes are derived from them."""
        return [PlanInfo(*row) for row in self._memory.plans()]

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
