"""A planning CPU allocator for PyTorch inference.

Importing the package is enough to load and serve a model with an embedded plan.
"""

from memplan._build import VERSION as __version__  # noqa: N811
from memplan._embed import embed, embedded_memory
from memplan._enable import disable, enable, memory_of
from memplan._errors import MemoryLimitError, can_serve
from memplan._explanation import Explanation, Finding, MemoryAccount, RequestSummary, explain
from memplan._memory import LoadResult, ModelMemory, Options, PlanInfo, Stats
from memplan._metrics import MetricsCollector, prometheus_metrics
from memplan._request import Request

__all__ = [
    "Explanation",
    "Finding",
    "LoadResult",
    "MemoryAccount",
    "MemoryLimitError",
    "MetricsCollector",
    "ModelMemory",
    "Options",
    "PlanInfo",
    "Request",
    "RequestSummary",
    "Stats",
    "__version__",
    "can_serve",
    "disable",
    "embed",
    "embedded_memory",
    "enable",
    "explain",
    "memory_of",
    "prometheus_metrics",
]
