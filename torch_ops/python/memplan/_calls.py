"""The calls of an enabled model."""

import copy
import operator
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from memplan._capture import is_dynamo_tracing, make_entrance, runs_eagerly
from memplan._library import native
from memplan._record import RECORD, Record
from memplan._request import Request, is_lazy
from memplan._sizes import sizes_of_call

# By the function that each calls, so that models of one class are compiled once.
_entrances: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()


@runs_eagerly
def _entrance_for(method: Any) -> Callable[..., Any]:
    function = method.__func__ if type(method) is MethodType else method
    key = function if type(function) is FunctionType else type(function)
    return _entrances.get(key) or _entrances.setdefault(key, make_entrance())


@runs_eagerly
def call_model(
    record: Record | None,
    model: Any,
    name: str,
    method: Callable[..., Any],
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
) -> Any:
    """Every call of forward, generate or a method in methods= passes here. `method` is plain."""
    if record is None:
        return method(*inputs, **named_inputs)
    if name == "forward" or not native.has_limit():
        return _call_in_run(record, model, name, method, inputs, named_inputs)
    request = Request(record.memory._native, sizes_of_call(name, inputs, named_inputs, False))
    if is_lazy(method):
        return request.call(method, *inputs, **named_inputs)
    return request.call(_call_in_run, record, model, name, method, inputs, named_inputs)


@runs_eagerly
def _call_in_run(
    record: Record,
    model: Any,
    name: str,
    method: Callable[..., Any],
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
) -> Any:
    if name not in record.methods:  # It is generate, whose steps are the runs.
        return method(*inputs, **named_inputs)
    if record.splitter is None or is_lazy(method):
        return _run(record, model, method, inputs, named_inputs)
    serve = partial(_run, record, model, method)
    return record.splitter.call(model, name, serve, (inputs, named_inputs))


@runs_eagerly
def _run(
    record: Record,
    model: Any,
    method: Callable[..., Any],
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
) -> Any:
    with native.Run(record.memory._native, inputs, named_inputs, model):
        return _entrance_for(method)(method, inputs, named_inputs)


class PlannedMethod:
    """What an enabled model gives for a method whose calls are runs.

    As a bound method is, it is made for each access. Its attributes, its equality and its copies
    are those of the plain method, and it keeps the model alive only if that does.
    """

    __slots__ = ("__dict__", "__weakref__", "_planned")

    @runs_eagerly
    def __init__(self, method: Any, model: Any, name: str | None = None) -> None:
        if name is None:  # weakref.WeakMethod passes a function, as it would to MethodType.
            method, name = MethodType(method, model), method.__name__
        # A callable that does not hold the model, such as a TorchScript method, may outlive it.
        # It then keeps the record, and so stays planned.
        is_bound = type(method) is MethodType and method.__self__ is model
        kept = None if is_bound else vars(model).get(RECORD)
        object.__setattr__(self, "_planned", (method, name, weakref.ref(model), kept))

    @runs_eagerly
    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        method, name, reference, kept = self._planned
        if is_dynamo_tracing():
            return method(*inputs, **named_inputs)
        model = reference()
        record = kept if model is None else vars(model).get(RECORD)
        return call_model(record, model, name, method, inputs, named_inputs)

    @runs_eagerly
    def _is_of(self, model: Any) -> bool:
        return self._planned[2]() is model

    @property
    def __wrapped__(self) -> Any:
        return self._planned[0]

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return self.__wrapped__.__doc__

    def __getattr__(self, name: str) -> Any:
        # A function's own signature lists self. inspect finds the right one through __wrapped__.
        if name in ("_planned", "__signature__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __eq__(self, other: object) -> bool:
        plain = other.__wrapped__ if isinstance(other, PlannedMethod) else other
        return bool(self.__wrapped__ == plain)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        method, name, reference, _ = self._planned
        twin = copy.deepcopy(method, memo)
        model = memo.get(id(reference()))
        return twin if model is None else PlannedMethod(twin, model, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)

    def __repr__(self) -> str:
        return f"<planned {self.__wrapped__!r}>"


def unplanned(method: Any) -> Any:
    return unplanned(method.__wrapped__) if type(method) is PlannedMethod else method


@runs_eagerly
def find_plain(model: Any, name: str) -> Any:
    """What `model.name` would be without memplan."""
    if name in model.__dict__:
        return model.__dict__[name]
    try:
        return getattr(super(type(model), model), name)
    except AttributeError:
        return type(model).__getattr__(model, name)


class PlannedAttribute:
    """Stands in a planned class for one method, wherever the model's own is and whoever sets it."""

    def __init__(self, plain_class: type, name: str) -> None:
        self._plain_class, self._name = plain_class, name
        own = getattr(plain_class, name, None)
        self._property: Any = own if isinstance(own, property) else None

    @runs_eagerly
    def __get__(self, model: Any, owner: Any) -> Any:
        name = self._name
        if model is None:
            return getattr(self._plain_class, name)
        # torch.compile follows no property through super().
        found = (
            self._property.fget(model) if self._property is not None else find_plain(model, name)
        )
        if is_dynamo_tracing():
            return found
        record = model.__dict__.get(RECORD)
        if record is None or not callable(found) or native.is_nested_deeply():
            return found
        asker: Any = sys._getframe().f_back
        while asker is not None and asker.f_code.co_name == "__getattribute__":
            asker = asker.f_back
        # TorchScript compiles a method from its source, so it needs the function itself.
        if asker is not None and asker.f_globals.get("__package__") == "torch.jit":
            return unplanned(found)
        if type(found) is PlannedMethod and found._is_of(model):
            return found
        is_planned = name in record.methods or native.has_limit()  # Or else it is generate.
        is_planned &= record.memory._is_enabled
        return PlannedMethod(found, model, name) if is_planned else found

    def __set__(self, model: Any, value: Any) -> None:
        """torch.compile reads an instance's own method from its dict, and expects to get that."""
        if self._property:
            self._property.__set__(model, value)
        else:
            model.__dict__[self._name] = value
            model.__dict__[self._name] = self.__get__(model, type(model))

    def __delete__(self, model: Any) -> None:
        if model.__dict__.pop(self._name, self) is self:
            raise AttributeError(self._name)
