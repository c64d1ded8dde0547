"""A planning CPU allocator for PyTorch inference.

Importing the package is enough to load and serve a model with an embedded plan.
"""

from memplan._build import VERSION as __version__  # noqa: N811
from memplan._embed import embed, embedded_memory
from memplan._errors import MemoryLimitError
from memplan._memory import LoadResult, ModelMemory, Options, PlanInfo, Stats
from memplan._wrap import PlannedModule, wrap

__all__ = [
    "LoadResult",
    "MemoryLimitError",
    "ModelMemory",
    "Options",
    "PlanInfo",
    "PlannedModule",
    "Stats",
    "__version__",
    "embed",
    "embedded_memory",
    "wrap",
]
