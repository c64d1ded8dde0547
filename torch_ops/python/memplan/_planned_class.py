"""The class that an enabled model has in place of its own, as a parametrised one has."""

import abc
import copyreg
import functools
import operator
import weakref
from typing import Any

import torch
from torch.nn.utils import parametrize

_PLAIN = "_memplan_plain_class"
_bases = vars(type)["__bases__"]
_set_class = vars(object)["__class__"].__set__
# Models of one class share theirs, so that torch.compile takes them for alike. A key holds an
# id, since a class may hold its model.
_classes: weakref.WeakValueDictionary[Any, type] = weakref.WeakValueDictionary()


def plain_class_of(kind: type) -> Any:
    return vars(kind).get(_PLAIN, kind)


@functools.cache
def _metaclass_for(plain: Any) -> type:
    """Whatever a program does to a model's class, it does to the user's own."""

    class StandIn(plain):
        def __new__(cls, name: str, bases: tuple[type, ...], *rest: Any, **named: Any) -> Any:
            return plain(name, tuple(map(plain_class_of, bases)), *rest, **named)

        def __setattr__(self, name: str, value: Any) -> None:
            if _PLAIN not in vars(self):  # It is being made.
                type.__setattr__(self, name, value)
            elif name != "_wrapped_call":  # A GraphModule's own has one, which names that class.
                setattr(plain_class_of(self), name, value)

        def __delattr__(self, name: str) -> None:
            delattr(plain_class_of(self), name)

        @property
        def __bases__(self) -> Any:
            """PyTorch takes the first base of a parametrised module for its class without them."""
            own = _bases.__get__(self)
            return (*own[0].__bases__, *own) if own[0].__module__ == parametrize.__name__ else own

    copyreg.pickle(StandIn, lambda kind: (operator.getitem, ((plain_class_of(kind),), 0)))
    return StandIn


class _Unannounced(torch.nn.Module):
    """As the first base of a new class, it keeps the user's __init_subclass__ from running."""

    def __init_subclass__(cls) -> None:
        pass


class _ClassAttribute:
    """A model that is given another class stays enabled."""

    def __init__(self, attributes_for: Any, names: tuple[str, ...]) -> None:
        self._attributes_for, self._names = attributes_for, names

    def __get__(self, model: Any, owner: type) -> type:
        return owner

    def __set__(self, model: Any, kind: type) -> None:
        give_class(model, kind, self._attributes_for, self._names)


def _planned_class(plain: Any, attributes_for: Any, names: tuple[str, ...]) -> type:
    if (planned := _classes.get((id(plain), names))) is None:
        attributes = attributes_for(plain, names) | {
            name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")
        }
        attributes |= {"__slots__": (), "__class__": _ClassAttribute(attributes_for, names)}
        if later := getattr(plain, "cls_to_become", None):  # torch.compile reads it of a lazy one.
            attributes["cls_to_become"] = _planned_class(later, attributes_for, names)
        # A user's metaclass may keep a registry too, so only what Python itself needs is run.
        maker: Any = abc.ABCMeta if isinstance(plain, abc.ABCMeta) else type
        metaclass = _metaclass_for(plain.__class__)
        planned = maker.__new__(metaclass, plain.__name__, (_Unannounced, plain), attributes)
        _bases.__set__(planned, (plain,))
        type.__setattr__(planned, _PLAIN, plain)
        planned = _classes.setdefault((id(plain), names), planned)
    return planned


def give_class(model: Any, kind: type, attributes_for: Any, names: tuple[str, ...]) -> None:
    """Gives it a subclass of `kind`, with the same name and with `attributes_for(kind, names)`."""
    _set_class(model, _planned_class(plain_class_of(kind), attributes_for, names))


def take_class_back(model: Any) -> None:
    _set_class(model, plain_class_of(type(model)))
