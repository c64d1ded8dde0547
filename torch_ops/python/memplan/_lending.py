"""Plans a wrapped module's forward while a method such as generate runs for its wrapper."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from memplan._calls import StandIn, call_in_run
from memplan._capture import runs_eagerly
from memplan._memory import ModelMemory

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class _LentForward(StandIn):
    """It makes runs only on the wrappers' threads, so other calls stay as they were."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.__wrapped__, self._module = module.forward, module
        self.memories: dict[int, ModelMemory] = {}
        self._displaced: dict[str, Any] = {}
        self.install()

    def _attributes(self) -> dict[str, Any]:
        return {"forward": self, "__reduce_ex__": self._reduce_module}

    def install(self) -> None:
        present = vars(self._module)
        self._displaced = {name: present[name] for name in self._attributes() if name in present}
        present.update(self._attributes())

    def remove(self) -> None:
        present = vars(self._module)
        for name, ours in self._attributes().items():
            if present.get(name) == ours:
                del present[name]
                if name in self._displaced:
                    present[name] = self._displaced[name]

    def _reduce_module(self, protocol: int) -> Any:
        """A copy that kept this forward would go on running the original."""
        with _lock:
            is_installed = vars(self._module).get("forward") is self
            self.remove()
            try:
                parts = self._module.__reduce_ex__(protocol)
                return tuple(dict(part) if part is vars(self._module) else part for part in parts)
            finally:
                if is_installed:
                    self.install()

    @runs_eagerly
    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        memory = self.memories.get(threading.get_ident())
        if memory is None:
            return self.__wrapped__(*inputs, **named_inputs)
        return call_in_run(memory, self._module, self.__wrapped__, inputs, named_inputs)


@contextmanager
def forward_lent(module: torch.nn.Module, memory: ModelMemory) -> Iterator[None]:
    thread = threading.get_ident()
    with _lock:
        present = vars(module).get("forward")
        lent = present if isinstance(present, _LentForward) else _LentForward(module)
        is_outermost = thread not in lent.memories
        lent.memories.setdefault(thread, memory)
    try:
        yield
    finally:
        with _lock:
            if is_outermost:
                del lent.memories[thread]
            if not lent.memories:
                lent.remove()
