"""Changes a model in place, so that its calls are runs.

The model gets a Record among its attributes, and a subclass of its class that looks for one. No
class of the user's or of PyTorch's changes.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

import torch
from typing_extensions import Unpack

from memplan._calls import PlannedAttribute, find_plain, unplanned
from memplan._embed import embedded_memory
from memplan._library import native
from memplan._memory import ModelMemory, Options, class_name_of, memory_around
from memplan._planned_class import give_class, plain_class_of, take_class_back
from memplan._record import RECORD, Record

_Model = TypeVar("_Model", bound=torch.nn.Module)

# The modules that exec has seen, by id, since one need not be hashable. True for those that the
# program plans by itself.
detected: dict[int, bool] = {}
_SETTINGS = attrgetter("methods", "options")


def _is_method(model: Any, name: str) -> bool:
    method = getattr(model, name, None)
    return callable(method) and not isinstance(method, torch.nn.Module)


class _DeepCopier:
    """A model's own __deepcopy__ may leave the record out. If it has none, this is missing too."""

    def __get__(self, model: Any, owner: Any) -> Any:
        if model is None:
            return plain_class_of(owner).__deepcopy__
        copy_plainly = find_plain(model, "__deepcopy__")

        def copy_enabled(memo: dict[int, Any]) -> Any:
            twin, record = copy_plainly(memo), vars(model).get(RECORD)
            if isinstance(twin, torch.nn.Module) and twin is not model and record is not None:
                attach(twin, *_SETTINGS(record))
            return twin

        return copy_enabled


def _attributes_for(plain: Any, names: tuple[str, ...]) -> dict[str, Any]:
    def __reduce_ex__(self: Any, protocol: int) -> Any:  # noqa: N807
        """The state may leave the record out, and the pickle names the user's own class."""
        reduced, record = plain.__reduce_ex__(self, protocol), vars(self).get(RECORD)
        if isinstance(reduced, str) or record is None:
            return reduced
        make, arguments, *rest = reduced
        has_state = bool(rest) and rest[0] is not None and not any(rest[3:])
        return _rebuild, (make, arguments, *_SETTINGS(record), has_state), *rest

    attributes: dict[str, Any] = {name: PlannedAttribute(plain, name) for name in names}
    if hasattr(plain, "__deepcopy__") or issubclass(plain, torch.jit.ScriptModule):
        attributes["__deepcopy__"] = _DeepCopier()
    return attributes | {"__reduce_ex__": __reduce_ex__}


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
    generate = ("generate",) if "generate" not in methods and _is_method(model, "generate") else ()
    give_class(model, type(model), _attributes_for, methods + generate)
    vars(model)[RECORD] = record
    for name in vars(model).keys() & {*methods, *generate}:
        vars(model)[name] = getattr(model, name)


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
        if not _is_method(model, name):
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
    for name, attribute in vars(type(model)).items():
        if type(attribute) is PlannedAttribute and name in vars(model):
            vars(model)[name] = unplanned(vars(model)[name])
    take_class_back(model)
    return model


def memory_of(model: object) -> ModelMemory | None:
    """The memory of a model that is enabled or embedded, or that exec has planned. Else None."""
    if (memory := own_memory_of(model)) is None and id(model) in detected:
        return memory_around(native.detected_memory(model))
    return memory


def own_memory_of(model: object) -> ModelMemory | None:
    while (record := getattr(model, "__dict__", {}).get(RECORD)) is None:
        if isinstance(model, torch.jit.ScriptModule):
            return embedded_memory(model)
        if (model := getattr(model, "_orig_mod", None)) is None:  # What torch.compile was given.
            return None
    memory: ModelMemory = record.memory
    # A copy that took only the attributes is plain.
    return memory if plain_class_of(type(model)) is not type(model) else None
