"""Opens the pickles of wrapped models, which name this module and this class."""

import contextlib
from typing import Any

import torch

from memplan._enable import attach
from memplan._record import RECORD


class PlannedModule(torch.nn.Module):
    """Once it is loaded, it turns into the model that it wrapped, enabled with the stored plans.

    It stays around that model only if something would be lost otherwise: hooks or parameters of
    the wrapper's own, or the model's slots or __del__.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        memory = state.pop("memory")
        torch.nn.Module.__setstate__(self, state)
        model = self._modules["module"]
        assert model is not None
        if RECORD not in vars(model) and memory.plans():  # Only plans held the name.
            attach(model, ("forward",), {"name": memory._native.name}, memory)
        elif RECORD not in vars(model):
            attach(model, ("forward",), {})
        own = [value for name, value in state.items() if name not in ("training", "_modules")]
        is_bare = all(isinstance(value, dict | set | None) and not value for value in own)
        if is_bare and len(self._modules) == 1 and not hasattr(model, "__del__"):
            with contextlib.suppress(TypeError):
                object.__setattr__(self, "__class__", type(model))
                object.__setattr__(self, "__dict__", vars(model))
                return
        attach(self, (), {}, vars(model)[RECORD].memory)

    def forward(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        return self.get_submodule("module")(*inputs, **named_inputs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("__"):
                raise
        return getattr(self.module, name)
