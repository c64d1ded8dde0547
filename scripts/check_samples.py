"""Check that PyTorch's operator and module samples give the same bits under replay.

Each sample of op_db and module_db runs twice without memplan, and then in a ModelMemory of its own,
with fill_freed, until it has been replayed twice. Its inputs, weights and outputs are all made and
freed within the run, so that they have slots. The exit status is 1 if a sample differs or is never
replayed.
"""

import argparse
import copy
import ctypes
import gc
import hashlib
import importlib
import importlib.util
import math
import random
import sys
import types
import unittest
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import memplan
import torch

# The first replay may get fresh pages. The second gets the NaNs that the first left.
REPLAYS = 2
MAX_RUNS = 16
# For operators that do not take float32, the first of these that they take.
DTYPES = (torch.float32, torch.int64, torch.complex64, torch.float8_e4m3fn)

Call = Callable[[], object]


@dataclass(frozen=True)
class Sample:
    name: str
    index: int
    call: Call
    uninitialised: bool = False

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]"


@dataclass
class Results:
    checked: int = 0
    replayed: int = 0
    allocating_nothing: int = 0
    skipped: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    differing: list[str] = field(default_factory=list)
    never_replayed: list[str] = field(default_factory=list)


def import_testing(name: str) -> Any:
    # PyTorch's test helpers import expecttest for a base class that no sample uses.
    if "expecttest" not in sys.modules and importlib.util.find_spec("expecttest") is None:
        stand_in = sys.modules["expecttest"] = types.ModuleType("expecttest")
        vars(stand_in)["TestCase"] = unittest.TestCase
    return importlib.import_module(f"torch.testing._internal.{name}")


def copied(value: Any) -> Any:
    """A deep copy. It keeps strides, storage offsets and which tensors share a storage."""
    compressed = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
    # deepcopy refuses these.
    clones = {
        id(part): part.clone()
        for part in parts_of(value)
        if isinstance(part, torch.Tensor) and (part.layout in compressed or not part.is_leaf)
    }
    return copy.deepcopy(value, clones)


def call_operator(operator: Any, sample: Any) -> object:
    first, rest, named = inputs = copied((sample.input, sample.args, sample.kwargs))
    return operator(first, *rest, **named), inputs


def call_module(kind: Any, training: bool, sample: Any, wrap: Any = None) -> object:
    made, given = sample.constructor_input, sample.forward_input
    settings, named_settings, inputs, named = copied(
        (made.args, made.kwargs, given.args, given.kwargs)
    )
    module = kind(*settings, **named_settings).float().train(training)
    return (wrap(module) if wrap else module)(*inputs, **named), inputs, named, module.state_dict()


def call_compiled(call: partial[object], prepare: Callable[[Any], Any]) -> object:
    torch.compiler.reset()
    return call(wrap=lambda module: torch.compile(prepare(module), backend="eager"))


def operator_calls(operator: Any) -> list[Call]:
    supported = [dtype for dtype in DTYPES if operator.supports_dtype(dtype, "cpu")]
    samples = operator.sample_inputs("cpu", supported[0], set_seed=False) if supported else []
    return [partial(call_operator, operator, sample) for sample in samples]


def module_calls(info: Any) -> list[Call]:
    return [
        partial(call_module, info.module_cls, training, sample)
        for training in ((False, True) if info.train_and_eval_differ else (False,))
        for sample in info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=False, training=training
        )
        if sample.forward_input is not None
    ]


def draw_samples(seed: int, share: float, names: list[str]) -> Iterator[Sample]:
    """That share of each operator's and module's samples, rounded up."""
    operators = import_testing("common_methods_invocations").op_db
    modules = import_testing("common_modules").module_db
    sources = [
        *(
            (op.full_name, operator_calls, op, getattr(op, "has_nondeterministic_output", False))
            for op in operators
        ),
        *((info.name, module_calls, info, False) for info in modules),
    ]
    if unknown := set(names) - {name for name, *_ in sources}:
        sys.exit(f"there is no operator or module {min(unknown)}")
    for name, calls_of, source, uninitialised in sources:
        if names and name not in names:
            continue
        import_testing("common_utils").set_rng_seed(seed)
        calls = calls_of(source)
        if not calls:
            print(f"no CPU samples: {name}")
        draw = random.Random(f"{seed} {name}")
        for index in sorted(draw.sample(range(len(calls)), math.ceil(share * len(calls)))):
            yield Sample(name, index, calls[index], uninitialised)


def parts_of(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item)
    else:
        yield value


def bits_of(value: object) -> Iterator[bytes]:
    """Bits and not values, so a NaN equals the same NaN and no other, and 0.0 is not -0.0."""
    if not isinstance(value, torch.Tensor):
        is_number = isinstance(value, int | float | complex)
        yield repr(value if is_number else type(value)).encode()
    elif value.is_nested:
        for part in value.unbind():
            yield from bits_of(part)
    elif value.layout != torch.strided:
        yield from bits_of(value.to_dense())
    else:
        yield repr((value.dtype, value.shape, value.stride())).encode()
        if value.numel() > 0 and not value.is_meta:
            dense = value.resolve_conj().resolve_neg().contiguous()
            yield ctypes.string_at(dense.data_ptr(), dense.nbytes)


def digest_of(sample: Sample, seed: int) -> bytes:
    torch.default_generator.manual_seed(seed)
    digest = hashlib.sha256()
    for part in parts_of(sample.call()):
        for bits in bits_of(part):
            digest.update(bits)
    return digest.digest()


@contextmanager
def new_tensors_hold(filling: str) -> Iterator[None]:
    """Have LibTorch's own allocator fill what it returns with "zero" or with "junk"."""
    name = f"FLAGS_caffe2_cpu_allocator_do_{filling}_fill"
    flag = ctypes.c_bool.in_dll(ctypes.CDLL("libc10.so"), name)
    flag.value = True
    try:
        yield
    finally:
        flag.value = False


def plain_digest(sample: Sample, seed: int) -> bytes | str:
    """What the sample gives without memplan, or why there is nothing to compare with."""
    if sample.uninitialised:
        return "the output is uninitialised by contract"
    try:
        # Two fillings, or an output that is partly uninitialised could agree by chance.
        with new_tensors_hold("zero"):
            first = digest_of(sample, seed)
        with new_tensors_hold("junk"):
            second = digest_of(sample, seed)
    except Exception as error:
        return f"it raises {type(error).__name__} without memplan"
    return first if first == second else "two runs without memplan differ"


def replay(sample: Sample, seed: int, expected: bytes, results: Results) -> None:
    results.checked += 1
    options: dict[str, Any] = {"fill_freed": True}
    memory = memplan.ModelMemory(**options)
    before, replays = memory.stats(), 0
    for run in range(1, MAX_RUNS + 1):
        try:
            with memory.run():
                digest = digest_of(sample, seed)
        except Exception as error:
            results.differing.append(f"{sample} in run {run}: {error!r}")
            return
        if digest != expected:
            results.differing.append(f"{sample} in run {run}")
            return
        memory.wait_for_plans()
        after = memory.stats()
        replays += (
            after.runs_replayed > before.runs_replayed
            and after.planned_bytes > before.planned_bytes
            and after.unplanned_bytes == before.unplanned_bytes
        )
        if replays == REPLAYS:
            results.replayed += 1
            return
        if after.runs > 0 and after.planned_bytes + after.unplanned_bytes + after.output_bytes == 0:
            results.allocating_nothing += 1
            return
        before = after
    results.never_replayed.append(f"{sample}: {before.to_json()}")


@torch.no_grad()
def check(samples: Iterable[Sample], seed: int) -> Results:
    # All plain runs come first: the first ModelMemory installs memplan's allocator for good.
    baseline = [(sample, plain_digest(sample, seed)) for sample in samples]
    gc.freeze()  # Or each collection walks all the samples.
    results = Results()
    for sample, expected in baseline:
        if isinstance(expected, str):
            results.skipped[expected][sample.name] += 1
        else:
            replay(sample, seed, expected, results)
    return results


@torch.no_grad()
def check_compiled(samples: Iterable[Sample], seed: int) -> int:
    """Compiles each module's samples, plain and enabled. Returns the exit status."""
    counts: Counter[str] = Counter()
    for sample in samples:
        call = sample.call
        if not isinstance(call, partial) or call.func is not call_module:
            continue
        digests: list[bytes | str] = []
        for prepare in (lambda module: module), memplan.enable:
            try:
                digests.append(
                    digest_of(Sample("", 0, partial(call_compiled, call, prepare)), seed)
                )
            except Exception as error:
                digests.append(repr(error))
        plain, enabled = digests
        verdict = (
            "skipped" if isinstance(plain, str) else "same" if plain == enabled else "differing"
        )
        counts[verdict] += 1
        if verdict == "differing":
            print(f"differs: {sample} {enabled!r}")
    print(", ".join(f"{counts[name]} {name}" for name in ("same", "skipped", "differing")))
    return 1 if counts["differing"] or not counts["same"] else 0


def report(results: Results) -> int:
    """Returns the exit status."""
    for reason, counts in results.skipped.items():
        print(f"skipped, as {reason}:", ", ".join(f"{name} ({n})" for name, n in counts.items()))
    for line in results.never_replayed:
        print("never replayed:", line)
    for line in results.differing:
        print("differs:", line)
    print(
        f"{results.checked} checked, {results.replayed} replayed, "
        f"{results.allocating_nothing} allocating nothing, "
        f"{len(results.never_replayed)} never replayed, "
        f"{sum(counts.total() for counts in results.skipped.values())} skipped, "
        f"{len(results.differing)} differing"
    )
    return 1 if results.differing or results.never_replayed or results.replayed == 0 else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these, as in add or nn.GRU")
    parser.add_argument("--seed", type=int, default=0, help="seeds the values and the slice")
    parser.add_argument(
        "--share", type=float, default=1, help="of each one's samples, rounded up (default: 1)"
    )
    parser.add_argument("--threads", type=int, default=1, help="intra-op threads (default: 1)")
    parser.add_argument(
        "--compiled", action="store_true", help="compare compiled modules, enabled and plain"
    )
    arguments = parser.parse_args()
    if not 0 < arguments.share <= 1:
        parser.error("--share must be above 0 and at most 1")
    if not 0 <= arguments.seed < 2**32 or arguments.threads < 1:
        parser.error("--seed must be from 0 to 2^32 - 1, and --threads at least 1")
    torch.set_num_threads(arguments.threads)
    warnings.simplefilter("ignore")
    samples = draw_samples(arguments.seed, arguments.share, arguments.names)
    if arguments.compiled:
        return check_compiled(samples, arguments.seed)
    return report(check(samples, arguments.seed))


if __name__ == "__main__":
    sys.exit(main())
