"""ModelMemory, with its options and statistics."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import Unpack

from memplan._declared import Options as Options
from memplan._declared import Stats as Stats
from memplan._explanation import Explanation, explanation_from
from memplan._library import COMMAND, native
from memplan._request import Request, follow_thread_pools, refuse_green_threads
from memplan._sizes import given_sizes


class LoadResult(NamedTuple):
    loaded: int
    skipped: list[str]


class PlanInfo(NamedTuple):
    inputs: str  # As --input takes them, such as "1,3,224,224 int64:1,8".
    arena_bytes: int
    bound_bytes: int


class _Run(native.Run):
    """A context manager that can also decorate a function."""

    __slots__ = ()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def in_a_run(*arguments: Any, **named: Any) -> Any:
            with self._copy():
                return function(*arguments, **named)

        return in_a_run


class ModelMemory:
    """The memory of one model, shared by all threads."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._adopt(native.Memory(dict(options)), dict(options))

    def _adopt(self, memory: native.Memory, options: dict[str, Any]) -> None:
        self._native, self._options, self._is_enabled = memory, options, memory.is_enabled
        if memory.has_limits:
            refuse_green_threads()
            follow_thread_pools(memory)
            native.limit_arrays()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same options and plans."""
        state = vars(self) | {"_plans": self._native.plan_text()}
        del state["_native"], state["_is_enabled"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_memory" in state:  # Version 1 holds TorchScript's object, and no options.
            memory = native.memory_in(vars(self).pop("_memory"))
            self._adopt(memory, {"name": memory.name})
        else:
            self._adopt(native.Memory(self._options), self._options)
            self._native.add_plan_text(vars(self).pop("_plans"))

    def run(self, /, *inputs: object, **named_inputs: object) -> _Run:
        """Serve this thread's allocations. Pass the model's inputs; only their shapes are read."""
        return _Run(self._native, inputs, named_inputs, None)

    def request(self, /, *sizes: object, name: str = "") -> Request:
        """All the work for one caller, admitted once under memory_limit.

        `sizes` are the numbers or tensors that its memory follows. Meta tensors will do. Requests
        with the same `name` and as many sizes learn from each other.
        """
        return Request(self._native, given_sizes(name, sizes))

    def predict(self, /, *inputs: object, **named_inputs: object) -> int | None:
        """An upper estimate of the most tensor bytes that such a request will hold.

        Meta tensors will do. None if the runs so far give no basis for one.
        """
        return self._native.predict(inputs, named_inputs)

    def largest(
        self, make_inputs: Callable[[int], object], *, at_most: int, bytes: int | None = None
    ) -> int | None:
        """The largest n from 1 to `at_most` whose call fits alone in `bytes`, or in memory_limit.

        `make_inputs(n)` gives one input, a tuple of them, or a dict of named ones. It runs nothing,
        so meta tensors will do. None if none fits, or if predict has no answer.
        """
        if at_most < 1 or (bytes is not None and bytes < 0):
            raise ValueError("at_most must be at least 1, and bytes at least 0")

        def make_call(n: int) -> tuple[tuple[object, ...], dict[str, object]]:
            inputs = make_inputs(n)
            if isinstance(inputs, Mapping):
                return (), dict(inputs)
            return inputs if isinstance(inputs, tuple) else (inputs,), {}

        most = None if bytes is None else int(min(bytes, sys.maxsize))
        return native.largest(self._native, make_call, min(at_most, sys.maxsize), most)

    def explain(self) -> Explanation:
        """Where the process's memory is, what keeps memplan from helping more, and what to do."""
        return explanation_from(*self._native.explain())

    def report(self, path: str | os.PathLike[str]) -> None:
        """Draw the plans and the requests on an HTML page, as memplan report does."""
        self.wait_for_plans()
        with tempfile.TemporaryDirectory() as folder:
            plans, requests = Path(folder) / "plans.json", Path(folder) / "requests.json"
            plans.write_text(self._native.plan_text(), encoding="utf-8")
            requests.write_text(self.explain().to_json(), encoding="utf-8")
            command: list[Path | str] = [COMMAND, "report", plans, "--requests", requests]
            command += ["--output", Path(path).absolute()]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip().removeprefix("memplan: "))

    def plans(self) -> list[PlanInfo]:
        """Those that were traced or loaded. The plans of other shapes are derived from them."""
        return [PlanInfo(*row) for row in self._native.plans()]

    def wait_for_plans(self) -> None:
        self._native.wait_for_plans()

    def stats(self) -> Stats:
        return Stats(**self._native.stats())

    def trim(self) -> None:
        """Return the pool's free memory to the system now."""
        self._native.trim()

    def save(self, path: str | os.PathLike[str]) -> None:
        self._native.save(os.fsencode(path))

    def load(self, path: str | os.PathLike[str]) -> LoadResult:
        """Adopt saved plans. Raises RuntimeError, and changes nothing, for a damaged file."""
        return LoadResult(*self._native.load(os.fsencode(path)))


def memory_around(memory: native.Memory) -> ModelMemory:
    wrapped = ModelMemory.__new__(ModelMemory)
    wrapped._adopt(memory, {"name": memory.name})
    return wrapped


def class_name_of(model: Any) -> str:
    """The class that the user wrote, behind TorchScript or torch.compile."""
    model = getattr(model, "_orig_mod", model)
    name = getattr(model, "original_name", None) if hasattr(model, "_c") else None
    return name if isinstance(name, str) else type(model).__name__
