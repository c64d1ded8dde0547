# The build writes the module itself, with a field for each option and statistic.
from dataclasses import dataclass
from typing import Any, TypedDict

# Only those that this repository's own Python source passes.
class Options(TypedDict, total=False):
    name: str
    log_level: str
    max_trace_events: int | str
    memory_limit: int | float | str | None
    max_wait_seconds: int | float | str | None
    max_concurrent_runs: int | float | str | None
    container_memory: int | float | str | None
    service: str
    spill: int | float | str | None
    split_batches: int | float | str | None
    kernel_cache: int | float | str | None

@dataclass(init=False)
class Stats:
    def __init__(self, **fields: Any) -> None: ...
    def __getattr__(self, name: str) -> Any: ...
    def to_json(self) -> str: ...
