"""Changes a model in place, so that its calls are runs.

The model gets a Record among its attributes, and its class gets a __getattribute__ that looks for
one. Nothing else changes: the class keeps its functions, and its other instances are as they were.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from types import MethodDescriptorType
from typing import Any, TypeVar

import torch
from torch.nn.utils import parametrize
from typing_extensions import Unpack

from memplan import _unplanned
from memplan._calls import PlannedMethod
from memplan._capture import is_dynamo_tracing, runs_eagerly
from memplan._embed import embedded_memory
from memplan._library import native
from memplan._memory import ModelMemory, Options, class_name_of
from memplan._record import RECORD, Record

_Model = TypeVar("_Model", bound=torch.nn.Module)

_SETTINGS = attrgetter("methods", "options")
_MISSING: Any = object()
# The attributes for which a hooked class calls _redirect. It gains each name in methods=.
_redirected = {"forward", "generate", "__reduce_ex__", "__deepcopy__"}


@runs_eagerly
def _redirect(model: Any, name: str, asker: dict[str, Any], found: Any = _MISSING) -> Any:
    """Gives what `model.name` is, from what it would be without memplan.

    `asker` holds the globals of the code that asks.
    """
    record = vars(model).get(RECORD)
    if found is _MISSING:
        if record is None:
            raise AttributeError(name)  # Python goes on to __getattr__.
        found = type(model).__getattr__(model, name)
    if record is None or not callable(found):
        return found
    if type(found) is PlannedMethod and found._is_of(model):
        return found
    is_generate = name == "generate" and not isinstance(found, torch.nn.Module)
    if name in record.methods or (is_generate and native.has_limit()):
        # TorchScript compiles a method from its source, so it needs the function itself.
        is_planned = record.memory._is_enabled and asker.get("__package__") != "torch.jit"
        return PlannedMethod(found, model, name) if is_planned else found
    if name == "__reduce_ex__":
        return partial(_reduce, record, found)
    return partial(_deepcopy, record, found) if name == "__deepcopy__" else found


native.set_redirect(_redirected, _redirect)


def _hook_class(kind: Any) -> None:
    """It is for good, as copies of a record cannot be counted. Subclasses inherit the hook."""
    own = kind.__getattribute__
    if own is object.__getattribute__:
        kind.__getattribute__ = native.make_getattribute(kind)
    elif not isinstance(own, MethodDescriptorType) and getattr(own, "__module__", "") != __name__:
        # The class's own comes first, and torch.compile must go on seeing that it has one.
        @runs_eagerly
        def __getattribute__(self: Any, name: str) -> Any:  # noqa: N807
            if is_dynamo_tracing() or name not in _redirected:
                return own(self, name)
            try:
                found = own(self, name)
            except AttributeError:
                found = _MISSING
            return _redirect(self, name, sys._getframe(1).f_globals, found)

        kind.__getattribute__ = __getattribute__


def attach(
    model: torch.nn.Module,
    methods: tuple[str, ...],
    options: dict[str, Any],
    memory: ModelMemory | None = None,
) -> None:
    """Enables a model, whatever record it has. Raises RuntimeError for a bad option."""
    record = Record(methods, options, class_name_of(model))
    embedded = embedded_memory(model) if isinstance(model, torch.jit.ScriptModule) else None
    if embedded is not None and options:
        raise RuntimeError(
            "a model with an embedded plan takes its options from MEMPLAN_* variables"
        )
    record.memory = embedded or memory or record.memory
    record.splitter  # noqa: B018 (torch.compile must not see it being made)
    _redirected.update(methods)
    # torch itself moves a model to these two classes.
    later = getattr(type(model), "cls_to_become", None)
    earlier = type(model).__base__ if parametrize.is_parametrized(model) else None
    for kind in filter(None, (earlier, later, type(model))):
        _hook_class(kind)
    vars(model)[RECORD] = record
    if record.memory._is_enabled and not isinstance(model, torch.jit.ScriptModule):
        _unplanned.watch(model)


def _deepcopy(record: Record, plain: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
    """For a class with a method of its own, which may leave the attributes out."""
    twin = plain(memo)
    if isinstance(twin, torch.nn.Module) and twin is not getattr(plain, "__self__", None):
        attach(twin, record.methods, record.options)
    return twin


def _reduce(record: Record, plain: Callable[[int], Any], protocol: int) -> Any:
    """The state may leave the record out, and in another process the class has no hook yet."""
    reduced = plain(protocol)
    if isinstance(reduced, str):
        return reduced
    make, arguments, *rest = reduced
    has_state = bool(rest) and rest[0] is not None and not any(rest[3:])
    return _rebuild, (make, arguments, record.methods, record.options, has_state), *rest


def _rebuild(
    make: Any, arguments: Any, methods: tuple[str, ...], options: dict[str, Any], has_state: bool
) -> Any:
    """Pickles name this function, so its place and its parameters never change."""
    model = make(*arguments)

    def finish(state: Any) -> None:
        del vars(model)["__setstate__"]
        model.__setstate__(state)
        attach(model, methods, options)

    if isinstance(model, torch.nn.Module) and has_state:
        vars(model)["__setstate__"] = finish
    elif isinstance(model, torch.nn.Module):
        attach(model, methods, options)
    return model


def enable(
    model: _Model, *, methods: str | Iterable[str] = (), **options: Unpack[Options]
) -> _Model:
    """Make each call of the model's forward a run, and of any other `methods`. Returns the model.

    It stays the same object. Enabling it again replaces the options and the plans.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"enable needs a torch.nn.Module, and got {type(model).__name__}")
    names = [methods] if isinstance(methods, str) else list(methods)
    for name in names:
        method = getattr(model, name, None)
        if not callable(method) or isinstance(method, torch.nn.Module):
            raise RuntimeError(f"methods names {name!r}, which is no method of the model")
    # Only the settings are kept: the memory must go first, and leave its name free.
    earlier = _SETTINGS(vars(model)[RECORD]) if RECORD in vars(model) else None
    disable(model)
    try:
        attach(model, tuple(dict.fromkeys(["forward", *names])), dict(options))
    except RuntimeError:
        if earlier is not None:
            attach(model, *earlier)
        raise
    return model


def disable(model: _Model) -> _Model:
    """Undo enable, if it was called. Returns the model."""
    vars(model).pop(RECORD, None)
    _unplanned.stop_watching(id(model))
    return model


def memory_of(model: object) -> ModelMemory | None:
    """The memory of a model that is enabled or embedded, and None for any other."""
    while (record := getattr(model, "__dict__", {}).get(RECORD)) is None:
        if isinstance(model, torch.jit.ScriptModule):
            return embedded_memory(model)
        if (model := getattr(model, "_orig_mod", None)) is None:  # What torch.compile was given.
            return None
    memory: ModelMemory = record.memory
    return memory
