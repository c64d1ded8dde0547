"""All that enable puts on a model."""

from functools import cached_property
from typing import Any

from memplan._capture import runs_eagerly
from memplan._library import native
from memplan._memory import ModelMemory
from memplan._splitter import Splitter

RECORD = "_memplan_enabled"


class Record:
    """The settings and the memory of an enabled model, kept among its attributes as RECORD.

    It refers to no model. So however a class copies its attributes, the copy runs its own methods
    on its own weights. A deep copy of it has the same settings and a new memory.
    """

    def __init__(self, methods: tuple[str, ...], options: dict[str, Any], name: str) -> None:
        self.methods, self.options, self.name = methods, options, name

    @cached_property
    @runs_eagerly
    def memory(self) -> ModelMemory:
        """Made late, since pickling may copy a record that no model will use."""
        options: dict[str, Any] = {"name": self.name, **self.options}
        return ModelMemory(**options)

    @cached_property
    @runs_eagerly
    def splitter(self) -> Splitter | None:
        memory = self.memory._native
        return Splitter(memory) if native.splits_batches(memory) else None

    def __reduce__(self) -> Any:
        """Pickles name this class, so its place and its parameters never change."""
        return Record, (self.methods, self.options, self.name)
