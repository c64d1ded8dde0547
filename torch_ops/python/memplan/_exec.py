"""Under memplan exec, makes each outermost call of an nn.Module a run."""

import functools
import importlib.util
import os
import threading
import weakref
from types import FunctionType
from typing import Any

import torch

from memplan._capture import is_dynamo_tracing, runs_eagerly
from memplan._enable import detected, own_memory_of
from memplan._library import native
from memplan._memory import ModelMemory
from memplan._metrics import MetricsCollector
from memplan._record import RECORD
from memplan._request import Request, as_requests, follow_thread_pools
from memplan._sizes import sizes_of_call
from memplan._splitter import Splitter

_SCRIPT_MARK = "_torchscript_modifier"  # TorchScript compiles such a function from its source.

_splitters: dict[int, Splitter] = {}
_named: dict[str, ModelMemory] = {}
_naming = threading.Lock()


@runs_eagerly
def _forget(identity: int) -> None:
    detected.pop(identity, None)
    _splitters.pop(identity, None)
    native.forget(identity)


@runs_eagerly
def _plans_itself(module: torch.nn.Module) -> bool:
    if id(module) not in detected:
        detected[id(module)] = False
        finalizer: Any = weakref.finalize(module, _forget, id(module))
        finalizer.atexit = False
        detected[id(module)] = RECORD not in vars(module) and own_memory_of(module) is not None
    return detected[id(module)] or (RECORD in vars(module) and own_memory_of(module) is not None)


@runs_eagerly
def _splitter_of(module: torch.nn.Module) -> Splitter:
    """A module that is seldom called may be given another memory."""
    memory = native.detected_memory(module)
    splitter = _splitters.get(id(module))
    if splitter is None or splitter.memory is not memory:
        splitter = _splitters[id(module)] = Splitter(memory)
    return splitter


def as_named_requests(function: Any, name: str) -> Any:
    """For a function that --request names. It has a memory of its own, which learns its sizes."""
    if not native.detect_runs():
        return function
    with _naming:
        if name not in _named:
            _named[name] = ModelMemory(name=name)
    return _named[name].request(name=name)(function)


def _make_requests_of_generate(kind: type) -> None:
    """The function is replaced in the class that defines it, so the order of bases still holds."""
    owner = next((base for base in kind.__mro__ if "generate" in vars(base)), None)
    plain = vars(owner)["generate"] if owner is not None else None
    if type(plain) is not FunctionType or vars(plain).keys() & {"_is_request", _SCRIPT_MARK}:
        return

    def request_for(inputs: tuple[Any, ...], named: dict[str, Any]) -> Request | None:
        if not inputs or not isinstance(inputs[0], torch.nn.Module) or _plans_itself(inputs[0]):
            return None
        memory = native.detected_memory(inputs[0])
        return Request(memory, sizes_of_call("generate", inputs[1:], named, False))

    generate = as_requests(plain, request_for)
    vars(generate)["_is_request"] = True
    setattr(owner, "generate", generate)  # noqa: B010 (mypy knows no such attribute)


def _follow_requests() -> None:
    """Under a limit, generate is a request in each class of module, also those still to come."""
    module: Any = torch.nn.Module

    def __init_subclass__(kind: Any, /, **named: Any) -> None:  # noqa: N807
        super(module, kind).__init_subclass__(**named)
        _make_requests_of_generate(kind)

    module.__init_subclass__ = classmethod(__init_subclass__)
    unseen = [module]
    while unseen:
        _make_requests_of_generate(unseen[-1])
        unseen += type.__subclasses__(unseen.pop())


def detect_runs() -> None:
    if not native.detect_runs():
        return
    if native.has_limit():
        _follow_requests()
        native.limit_arrays()
    if native.has_limit() or os.environ.get("MEMPLAN_MAX_CONCURRENT_RUNS"):
        follow_thread_pools(native)
    if os.environ.get("PROMETHEUS_MULTIPROC_DIR") and importlib.util.find_spec("prometheus_client"):
        MetricsCollector()  # The program's own multiprocess endpoint gains memplan's series.
    call = torch.nn.Module.__call__
    has_run = native.has_run
    may_split = bool(os.environ.get("MEMPLAN_SPLIT_BATCHES"))

    @runs_eagerly
    def run(module: torch.nn.Module, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> Any:
        with native.Run(None, inputs, named_inputs, module):
            return call(module, *inputs, **named_inputs)

    @functools.wraps(call)
    @runs_eagerly
    def call_module(self: torch.nn.Module, /, *inputs: Any, **named_inputs: Any) -> Any:
        if is_dynamo_tracing() or has_run() or _plans_itself(self):
            return call(self, *inputs, **named_inputs)
        if not may_split:
            return run(self, inputs, named_inputs)
        serve = functools.partial(run, self)
        return _splitter_of(self).call(self, "__call__", serve, (inputs, named_inputs))

    torch.nn.Module.__call__ = call_module  # type: ignore[method-assign]
