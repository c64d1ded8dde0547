"""A job's model, and its seeded stream of requests."""

import ctypes
import inspect
import math
import random
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

import torch

Job = dict[str, Any]
Shapes = Sequence[Sequence[int]]

_MAX_DEPTH = 8


class JobError(Exception):
    """Its text is for the user."""


class Request(NamedTuple):
    inputs: tuple[Any, ...]
    named: dict[str, Any]

    def __str__(self) -> str:
        """As --input takes them."""
        return " ".join(
            f"{tensor.dtype}:".removeprefix("torch.").removeprefix("float32:")
            + ",".join(map(str, tensor.shape))
            for tensor in tensors_in(self)
        )


def cause_of(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def load_model(job: Job) -> torch.nn.Module:
    """The file is imported as a module, with its folder on the path, as a script's would be."""
    path, name = Path(job["model"]), f"{job['model']}:{job['function']}"
    if not path.is_file():
        raise JobError(f"cannot read the model {path}: no such readable file")
    if job["use_static_runtime"]:
        raise JobError("Static Runtime needs a TorchScript model")
    sys.path.insert(0, str(path.resolve().parent))
    sys.argv = [str(path)]
    try:
        for library in job["libraries"]:
            torch.ops.load_library(library)
        spec: Any = spec_from_file_location(path.stem, path)
        module = module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)
        spec.loader.exec_module(module)
        model = getattr(module, job["function"])()
    except (Exception, SystemExit) as error:
        raise JobError(f"cannot load {name}: {cause_of(error)}") from error
    if not isinstance(model, torch.nn.Module):
        raise JobError(f"{name} returned {type(model).__name__}, and not a torch.nn.Module")
    return model.eval()


def call(model: torch.nn.Module, request: Request) -> Any:
    try:
        return model(*request.inputs, **request.named)
    except Exception as error:
        raise JobError(f"the model failed on the inputs {request}: {cause_of(error)}") from error


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, torch.Tensor | torch.nn.Module | type) and hasattr(
        value, "__dict__"
    ):
        value = list(vars(value).values())
    if not isinstance(value, list | tuple):
        yield value
    elif depth < _MAX_DEPTH:
        for part in value:
            yield from _leaves(part, depth + 1)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor)]


def hash_output(output: Any) -> int:
    """Equal for outputs that are bit-identical."""
    digest = 0
    for leaf in _leaves(output):
        if isinstance(leaf, torch.Tensor):
            for part in leaf.unbind() if leaf.is_nested else [leaf]:
                dense = part.to_dense().cpu().contiguous()
                digest = zlib.crc32(repr(dense.shape).encode(), digest)
                digest = zlib.crc32(ctypes.string_at(dense.data_ptr(), dense.nbytes), digest)
        elif isinstance(leaf, int | float | str):
            digest = zlib.crc32(repr(leaf).encode(), digest)
    return digest


def _read_request(path: str, model: torch.nn.Module) -> Request:
    """A tuple holds arguments, and a dict keyword arguments if the model has such."""
    try:
        saved = torch.load(path, weights_only=True)
    except Exception as error:
        raise JobError(
            f"cannot load {path} as inputs saved by torch.save. It may hold tensors, numbers, "
            f"tuples, lists and plain dicts. {cause_of(error)}"
        ) from error

    def binds(*inputs: Any, **named: Any) -> bool:
        try:
            inspect.signature(model.forward).bind(*inputs, **named)
        except (TypeError, ValueError):
            return False
        return True

    def is_keywords(value: Any, *inputs: Any) -> bool:
        is_named = isinstance(value, dict) and all(isinstance(key, str) for key in value)
        return is_named and binds(*inputs, **value)

    match saved:
        case tuple([tuple() as inputs, named]) if is_keywords(named, *inputs):
            return Request(inputs, named)
        case tuple():
            return Request(saved, {})
        case list() if not binds(saved):
            return Request(tuple(saved), {})
    return Request((), saved) if is_keywords(saved) else Request((saved,), {})


class Requests:
    """The same in every process. Drawing one allocates no tensor memory."""

    def __init__(self, job: Job, model: torch.nn.Module) -> None:
        self._specs, self._seed = job["inputs"], job["seed"]
        self._saved = [_read_request(path, model) for path in job["input_files"]]
        self._values: list[torch.Tensor] = []

    def with_shapes(self, shapes: Shapes, device: str = "cpu") -> Request:
        """Integers are 0 or 1, which suits a token, a token type and a mask alike."""
        tensors = []
        for spec, shape in zip(self._specs, shapes, strict=True):
            dtype = getattr(torch, spec["dtype"])
            if dtype.is_floating_point:
                tensors.append(torch.randn(shape, device=device).to(dtype))
            else:
                tensors.append(torch.randint(2, shape, device=device).to(dtype))
        return Request(tuple(tensors), {})

    def largest(self) -> Request:
        shapes = [[high for _, high in spec["dims"]] for spec in self._specs]
        return self._saved[0] if self._saved else self.with_shapes(shapes)

    def prepare_stream(self) -> None:
        self._values = [] if self._saved else [one.flatten() for one in self.largest().inputs]

    def is_within_ranges(self, shapes: Shapes) -> bool:
        return all(
            low <= size <= high
            for spec, shape in zip(self._specs, shapes, strict=True)
            for (low, high), size in zip(spec["dims"], shape, strict=True)
        )

    def at(self, index: int) -> Request:
        """The n-th use of a range has the same value in every input."""
        if self._saved:
            return self._saved[index % len(self._saved)]
        draw = random.Random(self._seed << 64 | index)
        drawn: dict[tuple[int, int, int], int] = {}
        tensors = []
        for spec, values in zip(self._specs, self._values, strict=True):
            uses: Counter[tuple[int, int]] = Counter()
            shape = []
            for low, high in spec["dims"]:
                uses[low, high] += 1
                shape.append(
                    drawn.setdefault((low, high, uses[low, high]), draw.randint(low, high))
                )
            tensors.append(values[: math.prod(shape)].view(shape))
        return Request(tuple(tensors), {})
