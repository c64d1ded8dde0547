"""A module whose every call is a run."""

from typing import Any

import torch
from typing_extensions import Unpack

from memplan._memory import ModelMemory, Options


class PlannedModule(torch.nn.Module):
    """Calls `module` inside a run of `memory`. Other attributes are the module's own."""

    def __init__(self, module: torch.nn.Module, memory: ModelMemory) -> None:
        super().__init__()
        self.module = module
        self.memory = memory
        self.training = getattr(module, "training", False)  # A frozen module has no such flag.

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        with self.memory.run(*inputs, **named_inputs):
            return self.module(*inputs, **named_inputs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("module"), name)


def wrap(module: torch.nn.Module, **options: Unpack[Options]) -> PlannedModule:
    """Serve a TorchScript or eager module from planned memory."""
    return PlannedModule(module, ModelMemory(**options))
