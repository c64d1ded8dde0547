"""A module around another, whose every call is a run."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from typing_extensions import Unpack

from memplan._calls import call_in_run
from memplan._capture import runs_eagerly
from memplan._embed import embedded_memory
from memplan._enable import RECORD
from memplan._lending import forward_lent
from memplan._memory import ModelMemory, Options, memory_for

_PREFIX = "module."


class PlannedModule(torch.nn.Module):
    """Calls `module` inside a run of `memory`. Other attributes and items are the module's own."""

    def __init__(self, module: torch.nn.Module, memory: ModelMemory) -> None:
        super().__init__()
        self.module = module
        self.memory = memory
        self.training = getattr(module, "training", False)  # A frozen module has no such flag.

    @runs_eagerly
    def forward(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        return call_in_run(self.memory, self.module, self.module, inputs, named_inputs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name in ("module", "memory", "__deepcopy__"):
                raise
        module: Any = self.module
        found = getattr(module, name)
        if inspect.ismethod(found) and found.__self__ is module and self.memory._is_enabled:
            return self._planning_its_steps(found)
        return found

    def _planning_its_steps(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def planned(*arguments: Any, **named: Any) -> Any:
            with forward_lent(self.module, self.memory):
                return method(*arguments, **named)

        return planned

    def _is_the_modules(self, name: str) -> bool:
        """A subclass keeps what it adds, and so does the wrapper with its own parameters."""
        state = vars(self)
        if type(self) is not PlannedModule or "memory" not in state or hasattr(PlannedModule, name):
            return False
        return not any(
            name in state[kind] for kind in ("_modules", "_parameters", "_buffers")
        ) and (name not in state)

    def __setattr__(self, name: str, value: Any) -> None:
        is_saved = isinstance(value, torch.nn.Module | torch.nn.Parameter)
        if self._is_the_modules(name) and (not is_saved or hasattr(self.module, name)):
            setattr(self.module, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_the_modules(name):
            delattr(self.module, name)
        else:
            super().__delattr__(name)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._container())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._container())

    def __getitem__(self, key: Any) -> Any:
        return self._container()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._container()[key] = value

    def _container(self) -> Any:
        return self.module

    def _lacks_prefix(self, state_dict: Mapping[str, Any], prefix: str) -> bool:
        """The module may have a child named "module" too, so the keys that match decide."""
        keys = self.module.state_dict().keys()
        bare, full = (
            sum(prefix + own + key in state_dict for key in keys) for own in ("", _PREFIX)
        )
        return bare > full

    def load_state_dict(self, state_dict: Mapping[str, Any], *rest: Any, **named: Any) -> Any:
        """Takes what the wrapper saved, or what the module did."""
        loader: Any = self.module if self._lacks_prefix(state_dict, "") else super()
        return loader.load_state_dict(state_dict, *rest, **named)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **named: Any) -> None:
        if self._lacks_prefix(state_dict, prefix):
            moved = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
            state_dict.update({prefix + _PREFIX + key[len(prefix) :]: moved[key] for key in moved})
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)


def wrap(module: torch.nn.Module, **options: Unpack[Options]) -> PlannedModule:
    """Serve a TorchScript or eager module from planned memory, and leave the module as it is."""
    return PlannedModule(module, memory_for(module, options))


def memory_of(model: object) -> ModelMemory | None:
    """The memory of a model that is enabled, wrapped or embedded, and None for any other."""
    while (record := getattr(model, "__dict__", {}).get(RECORD)) is None:
        if isinstance(model, PlannedModule):
            return model.memory
        if isinstance(model, torch.jit.ScriptModule):
            return embedded_memory(model)
        if (model := getattr(model, "_orig_mod", None)) is None:  # What torch.compile was given.
            return None
    memory: ModelMemory = record.memory
    return memory
