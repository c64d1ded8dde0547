"""Changes a model in place, so that its calls are runs."""

import copy
import inspect
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
from typing_extensions import Unpack

from memplan._calls import StandIn, call_in_run
from memplan._capture import is_compiling, runs_eagerly
from memplan._embed import embedded_memory
from memplan._memory import ModelMemory, Options, memory_for

_Model = TypeVar("_Model", bound=torch.nn.Module)

RECORD = "_memplan_enabled"
_SETTINGS = attrgetter("methods", "options")


class Record:
    """What enable put among a model's attributes.

    They reach the model weakly, so that it is freed as soon as it would be without them.
    """

    def __init__(
        self, model: torch.nn.Module, methods: tuple[str, ...], options: dict[str, Any]
    ) -> None:
        self.methods, self.options = methods, options
        self.memory = _memory_for(model, options)
        self.kind, self.attributes = type(model), vars(model)
        self.installed: dict[str, Any] = {RECORD: self, "__reduce_ex__": _Hook(self, _reduce)}
        self.deepcopy = getattr(model, "__deepcopy__", None) is not None
        if self.deepcopy:
            self.installed["__deepcopy__"] = _Hook(self, _deepcopy)
        for name in methods if self.memory._is_enabled else ():
            self.installed[name] = _PlannedMethod(self, model, name)
        self.displaced = {name: vars(model)[name] for name in self.installed if name in vars(model)}
        self.reference: Callable[[], Any] = weakref.ref(model, lambda _: self.undo())
        vars(model).update(self.installed)

    @runs_eagerly
    def model(self) -> Any:
        """A method that outlives its model gets another with the same attributes."""
        model = self.reference()
        if model is None:
            model = object.__new__(self.kind)
            object.__setattr__(model, "__dict__", self.attributes)
        return model

    def without_changes(self, attributes: Any) -> Any:
        if not isinstance(attributes, dict) or attributes.get(RECORD) is not self:
            return attributes
        own = {name for name, ours in self.installed.items() if attributes.get(name) is ours}
        kept = {name: value for name, value in attributes.items() if name not in own}
        return kept | {name: value for name, value in self.displaced.items() if name in own}

    def undo(self) -> None:
        for name, ours in self.installed.items():
            if self.attributes.get(name) is ours and name in self.displaced:
                self.attributes[name] = self.displaced[name]
            elif self.attributes.get(name) is ours:
                del self.attributes[name]
        # These close cycles, which would keep the weights and the memory until a collection.
        self.installed = {}
        self.reference = weakref.ref(model) if (model := self.reference()) is not None else _gone

    def __reduce__(self) -> Any:
        return type(None), ()


def _gone() -> Any:
    return None


class _PlannedMethod(StandIn):
    def __init__(self, record: Record, model: torch.nn.Module, name: str) -> None:
        self._record, self._name = record, name
        # A function of the class is bound for each call, since a bound one holds the model.
        is_plain = isinstance(inspect.getattr_static(model, name, None), FunctionType)
        self._found = None if is_plain and name not in vars(model) else getattr(model, name)

    @runs_eagerly
    def _bound_to(self, model: Any) -> Any:
        if self._found is not None:
            return self._found
        return MethodType(getattr(type(model), self._name), model)

    @property
    def __wrapped__(self) -> Any:
        return self._bound_to(self._record.model())

    @runs_eagerly
    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        model = self._record.model()
        if self._found is None and is_compiling():  # Dynamo cannot bind a method by hand.
            return getattr(type(model), self._name)(model, *inputs, **named_inputs)
        return call_in_run(self._record.memory, model, self._bound_to(model), inputs, named_inputs)


class _Hook:
    """pickle and copy look for their methods on the instance first."""

    def __init__(self, record: Record, function: Callable[[Record, Any], Any]) -> None:
        self._record, self._function = record, function

    def __call__(self, argument: Any) -> Any:
        return self._function(self._record, argument)

    def __reduce__(self) -> Any:
        return type(None), ()


def _reduce(record: Record, protocol: int) -> Any:
    reduced: Any = record.kind.__reduce_ex__(record.model(), protocol)
    make, arguments, *rest = reduced
    arguments = tuple(map(record.without_changes, arguments))
    has_state = bool(rest) and rest[0] is not None
    recipe = (make, arguments, record.methods, record.options, has_state)
    return _rebuild, recipe, *map(record.without_changes, rest)


def _rebuild(
    make: Any, arguments: Any, methods: tuple[str, ...], options: dict[str, Any], has_state: bool
) -> Any:
    """Pickles name this function, so its place and its parameters never change."""
    model = make(*arguments)
    if has_state:
        vars(model)["__setstate__"] = partial(_finish_rebuilding, model, methods, options)
    else:
        Record(model, methods, options)
    return model


def _finish_rebuilding(
    model: Any, methods: tuple[str, ...], options: dict[str, Any], state: Any
) -> None:
    del vars(model)["__setstate__"]
    model.__setstate__(state)
    Record(model, methods, options)


def _deepcopy(record: Record, memo: dict[int, Any]) -> Any:
    """For a class with a method of its own, which may or may not copy the attributes."""
    model = record.model()
    kind: Any = record.kind
    own = getattr(kind, "__deepcopy__", None)
    twin = own(model, memo) if own else kind.__getattr__(model, "__deepcopy__")(memo)
    if RECORD in vars(twin):
        for name in record.installed:
            vars(twin).pop(name, None)
        vars(twin).update(copy.deepcopy(record.displaced, memo))
    Record(twin, record.methods, record.options)
    return twin


def _memory_for(model: torch.nn.Module, options: dict[str, Any]) -> ModelMemory:
    embedded = embedded_memory(model) if isinstance(model, torch.jit.ScriptModule) else None
    if embedded is not None and options:
        raise RuntimeError(
            "a model with an embedded plan takes its options from MEMPLAN_* variables"
        )
    return embedded or memory_for(model, options)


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
    if hasattr(model, "forward") or not names:
        names.insert(0, "forward")
    # Not the record itself: its memory must go first, and leave its name free.
    earlier = _SETTINGS(vars(model)[RECORD]) if RECORD in vars(model) else None
    disable(model)
    try:
        Record(model, tuple(dict.fromkeys(names)), dict(options))
    except RuntimeError:
        if earlier is not None:
            Record(model, *earlier)
        raise
    return model


def disable(model: _Model) -> _Model:
    """Undo enable, if it was called. Returns the model."""
    if (record := vars(model).get(RECORD)) is not None:
        record.undo()
    return model
