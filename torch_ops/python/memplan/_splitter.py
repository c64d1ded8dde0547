"""split_batches: serves a call that needs too much in parts, along its batch dimension."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from memplan._batch_values import (
    Batch,
    Call,
    Joiner,
    UnsplittableError,
    row_lists_in,
    values_agree,
)
from memplan._capture import CompilerPause, is_capturing, runs_eagerly
from memplan._errors import MemoryLimitError, raise_if_refusal
from memplan._library import native
from memplan._nesting import Place
from memplan._request import Request
from memplan._sizes import sizes_of_call

# Takes a call's positional and named inputs, and calls the model in a run.
Serve = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_MAX_CHECKED_ROWS = 4
_MAX_VERDICTS = 1024
_WHOLE: Any = object()
# Their hooks compute a weight, or gather what the call itself returns.
_LIBRARIES_WITH_HARMLESS_HOOKS = ("torch.nn.utils.", "transformers.")


def _require_inference(model: Any, serves_own_hooks: bool) -> None:
    if torch.is_grad_enabled():
        raise UnsplittableError("gradients are on")
    for module in model.modules() if model is not None else ():
        if getattr(module, "training", False):
            raise UnsplittableError("the model is in training mode")
        if module is model and not serves_own_hooks:
            continue
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            if not str(getattr(hook, "__module__", "")).startswith(_LIBRARIES_WITH_HARMLESS_HOOKS):
                raise UnsplittableError("a forward hook would see the parts in place of the batch")


class Splitter:
    """Splits the calls of the models that share one memory, and remembers which kinds it may."""

    def __init__(self, memory: native.Memory) -> None:
        self.memory = memory
        self._sizer = native.PartSizer(memory)
        # For each kind of call: its output's lists of rows, or the reason not to split it.
        self._verdicts: dict[object, frozenset[Place] | str] = {}

    @runs_eagerly
    def call(self, model: Any, name: str, serve: Serve, call: Call) -> Any:
        """`name` is the method that `serve` calls."""
        if self._sizer.is_small(*call) or is_capturing():
            return serve(*call)
        why_not = None
        try:
            with CompilerPause() as pause, ExitStack() as request:
                output = self._call_in_parts(model, name, pause.around(serve), call, request)
            if output is not _WHOLE:
                return output
        except UnsplittableError as obstacle:
            why_not = str(obstacle).encode(errors="replace")
        if why_not is None:
            return serve(*call)
        try:
            output = serve(*call)
        except MemoryLimitError:
            self._sizer.note_unsplit(*call, why_not)
            raise
        self._sizer.note_unsplit(*call, why_not)
        return output

    def predict(self, call: Call) -> int | None:
        """With a large call's parts and joined outputs. It takes the rows to be independent."""
        batch = Batch(call)
        if batch.rows < 2 or self._sizer.is_small(*call):
            return self.memory.predict(*call)
        return self._sizer.predict(batch.rows, lambda count: batch.part(0, count))

    def _call_in_parts(
        self, model: Any, name: str, serve: Serve, call: Call, request: ExitStack
    ) -> Any:
        batch = Batch(call)
        if batch.rows < 2:
            return _WHOLE
        _require_inference(model, name == "__call__")
        batch.read()
        # A shallow copy shares the memory, and may compute something else.
        kind = (id(model), type(model), name, batch.kind)
        self._recall((kind, None))

        # A call that turns out to run whole, with nothing to measure, waits only for its own run.
        def open_request() -> None:
            if native.has_limit():  # Entering it again joins it.
                sizes = sizes_of_call(f"{name} in parts", *call, False)
                request.enter_context(Request(self.memory, sizes))

        def measure(count: int) -> int:
            open_request()
            return self._try(serve, batch.copy_of([largest] * count))[0]

        largest = batch.largest_row()
        key = hash((kind, batch.sizes_with(largest))) % 2**64
        part = self._sizer.rows_in_part(key, batch.rows, measure)
        if part == batch.rows:
            return _WHOLE

        open_request()
        checked = batch.unlike_rows(min(max(part, 2), _MAX_CHECKED_ROWS))
        checked_kind = (kind, batch.uneven_sizes(checked))
        if (row_lists := self._recall(checked_kind)) is None:
            row_lists = self._check(serve, batch, checked, checked_kind)
        joiner = Joiner(batch.rows, row_lists)
        for start in range(0, batch.rows, part):
            count = min(part, batch.rows - start)
            joiner.add(_serve_part(serve, batch.part(start, count)), count)
        return joiner.joined

    def _try(self, serve: Serve, call: Call) -> tuple[int, Any]:
        """The peak and the output of a call that counts as no run of the model."""
        outputs = []
        peak = self._sizer.peak_bytes_of(lambda: outputs.append(_serve_part(serve, call)))
        return peak, outputs.pop()

    def _check(self, serve: Serve, batch: Batch, rows: list[int], kind: object) -> frozenset[Place]:
        """Compares the rows together with the first alone and then the rest."""
        given = batch.copy_of(rows)
        _, whole = self._try(serve, given)
        _, first = self._try(serve, batch.copy_of(rows[:1]))
        _, rest = self._try(serve, batch.copy_of(rows[1:]))
        try:
            if not values_agree(given, batch.copy_of(rows), False):
                raise UnsplittableError("the model changes its inputs")
            row_lists = row_lists_in(first, whole, len(rows))
            joiner = Joiner(len(rows), row_lists)
            joiner.add(first, 1)
            joiner.add(rest, len(rows) - 1)
            if not values_agree(whole, joiner.joined, True):
                raise UnsplittableError("the output depends on the other rows of its batch")
        except UnsplittableError as obstacle:
            self._remember(kind, str(obstacle))
            raise
        if joiner.has_unlike_rows():
            self._remember(kind, row_lists)
        return row_lists

    def _recall(self, kind: object) -> frozenset[Place] | None:
        if isinstance(verdict := self._verdicts.get(kind), str):
            raise UnsplittableError(verdict)
        return verdict

    def _remember(self, kind: object, verdict: frozenset[Place] | str) -> None:
        if len(self._verdicts) >= _MAX_VERDICTS:
            self._verdicts.clear()
        self._verdicts[kind] = verdict


def _serve_part(serve: Serve, call: Call) -> Any:
    """If the inputs are at fault, the whole call then raises the error that the user expects."""
    try:
        return serve(*call)
    except MemoryLimitError:
        raise
    except Exception as error:
        raise_if_refusal(error)
        name = type(error).__name__
        raise UnsplittableError(f"the model raises {name} on a part of the batch") from None
