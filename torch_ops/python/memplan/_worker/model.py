"""A job's eager model, the arguments that it is called with, and the hash of its output."""

import inspect
import math
import struct
import sys
import zlib
from collections.abc import Iterator, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

import torch

Job = dict[str, Any]

_MAX_DEPTH = 8


class JobError(Exception):
    """Its text is for the user."""


class Arguments(NamedTuple):
    inputs: tuple[Any, ...]
    named: dict[str, Any]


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


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = [part for item in value.items() for part in item]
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


def _bytes_of(dense: torch.Tensor) -> bytearray:
    content = bytearray(dense.numel() * dense.element_size())
    if content:
        dense = dense.int_repr() if dense.is_quantized else dense.resolve_conj().resolve_neg()
        flat = dense.as_strided([dense.numel()], [1])
        torch.frombuffer(content, dtype=torch.uint8).copy_(flat.view(torch.uint8))
    return content


def hash_output(output: Any) -> int:
    """Equal for outputs that are bit-identical."""
    digest = 0
    for leaf in _leaves(output):
        if isinstance(leaf, torch.Tensor):
            for part in leaf.unbind() if leaf.is_nested else [leaf]:
                dense = part.to_dense().cpu().contiguous()
                digest = zlib.crc32(repr(dense.shape).encode(), digest)
                digest = zlib.crc32(_bytes_of(dense), digest)
        elif isinstance(leaf, int | float | str):
            digest = zlib.crc32(repr(leaf).encode(), digest)
    return digest


def rounding_share_of(dtype: torch.dtype) -> float:
    """As in part_sizer.h."""
    is_exact = not dtype.is_floating_point and not dtype.is_complex
    return 0 if is_exact else {torch.float16: 2**-8, torch.bfloat16: 2**-5}.get(dtype, 1e-5)


def dump_output(output: Any, path: str) -> None:
    """As the order "dump" says. A chunk at a time, so that it takes little memory."""
    with open(path, "wb") as file:
        for tensor in tensors_in(output):
            file.write(struct.pack("dd", tensor.numel(), rounding_share_of(tensor.dtype)))
            for chunk in tensor.to_dense().flatten().split(1 << 16):
                file.write(_bytes_of(chunk.double().contiguous()))


def _read_request(path: str, model: torch.nn.Module) -> Arguments:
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
            return Arguments(inputs, named)
        case tuple():
            return Arguments(saved, {})
        case list() if not binds(saved):
            return Arguments(tuple(saved), {})
    return Arguments((), saved) if is_keywords(saved) else Arguments((saved,), {})


class ArgumentSource:
    """Turns the command's requests into arguments, and allocates no tensor memory to do so.

    It holds the saved requests, and the random values of which all others are views.
    """

    def __init__(self, job: Job, model: torch.nn.Module) -> None:
        self._dtypes, self._seed = [getattr(torch, name) for name in job["dtypes"]], job["seed"]
        self._saved = [_read_request(path, model) for path in job["input_files"]]
        self._values: list[torch.Tensor] = []

    def make_values(self, elements: list[int]) -> None:
        """Integers are 0 or 1, which suits a token, a token type and a mask alike."""
        generator = torch.Generator().manual_seed(self._seed)
        self._values = []
        for dtype, count in zip(self._dtypes, elements, strict=True):
            if dtype.is_floating_point:
                self._values.append(torch.randn(count, generator=generator).to(dtype))
            else:
                self._values.append(torch.randint(2, [count], generator=generator).to(dtype))

    def arguments_of(self, request: int | list[list[int]], is_meta: bool = False) -> Arguments:
        if isinstance(request, int):
            return self._saved[request]
        tensors = [
            torch.empty(shape, dtype=self._dtypes[index], device="meta")
            if is_meta
            else self._values[index][: math.prod(shape)].view(shape)
            for index, shape in enumerate(request)
        ]
        return Arguments(tuple(tensors), {})
