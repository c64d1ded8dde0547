"""ModelMemory, with its options and statistics."""

import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import Unpack

from memplan._capture import make_entrance
from memplan._declared import Options as Options
from memplan._declared import Stats as Stats
from memplan._explanation import Explanation, parse_explanation
from memplan._library import COMMAND, ScriptMemory, native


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
        self._adopt(ScriptMemory(tuple(options.items())))

    def _adopt(self, script_memory: Any) -> None:
        self._memory = script_memory
        self._address: int = script_memory.address()  # The extension reads it.
        self._is_enabled: bool = script_memory.is_enabled()
        self._entrance = make_entrance()

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_address", "_is_enabled", "_entrance")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self._memory)

    def run(self, /, *inputs: object, **named_inputs: object) -> _Run:
        """Serve this thread's allocations. Pass the model's inputs; only their shapes are read."""
        return _Run(self, inputs, named_inputs, None)

    def predict(self, /, *inputs: object, **named_inputs: object) -> int | None:
        """An upper estimate of the most tensor bytes that such a request will hold.

        Meta tensors will do. None if the runs so far give no basis for one.
        """
        return native.predict(self, inputs, named_inputs)

    def explain(self) -> Explanation:
        """Where the process's memory is, what keeps memplan from helping more, and what to do."""
        return parse_explanation(*self._memory.explain())

    def report(self, path: str | os.PathLike[str]) -> None:
        """Draw the plans on an HTML page, as memplan report does."""
        self.wait_for_plans()
        with tempfile.TemporaryDirectory() as folder:
            plans = Path(folder) / "plans.json"
            plans.write_text(self._memory.plan_text(), encoding="utf-8")
            command: list[Path | str] = [
                COMMAND,
                "report",
                plans,
                "--output",
                Path(path).absolute(),
            ]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            raise RuntimeError(result.stderr.strip().removeprefix("memplan: "))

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


def class_name_of(model: Any) -> str:
    """The class that the user wrote, behind TorchScript or torch.compile."""
    model = getattr(model, "_orig_mod", model)
    name = getattr(model, "original_name", None) if hasattr(model, "_c") else None
    return name if isinstance(name, str) else type(model).__name__


def memory_for(model: object, options: Mapping[str, Any]) -> ModelMemory:
    return ModelMemory(**{"name": class_name_of(model), **options})
