"""TorchScript modules that carry their own plans."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.jit._serialization import load  # From torch 2.16 on, it has no public name.

from memplan._library import native
from memplan._memory import ModelMemory


def embed(
    module: torch.jit.ScriptModule, samples: Iterable[torch.Tensor | tuple[Any, ...]]
) -> torch.jit.ScriptModule:
    """A copy of the module that serves itself. Each sample is a tensor or a tuple of arguments."""
    if not isinstance(module, torch.jit.ScriptModule):
        raise TypeError("embed needs a TorchScript module. For an eager one, use memplan.enable")
    if isinstance(samples, torch.Tensor):
        samples = [samples]
    requests = tuple(sample if isinstance(sample, tuple) else (sample,) for sample in samples)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "model.pt")
        module.save(path)
        torch.classes.memplan.ModelMemory.embed_file(path, requests)
        embedded: torch.jit.ScriptModule = load(path)
    return embedded


def embedded_memory(module: torch.jit.ScriptModule) -> ModelMemory | None:
    """The memory that an embedded module serves itself from, or None for any other module."""
    if not hasattr(module, "_memplan"):
        return None
    memory = ModelMemory.__new__(ModelMemory)
    memory._adopt(native.memory_in(module._memplan), {})
    return memory
