"""Things that a real service could do, and that are hard on a pool of leased arenas.

A program makes its inputs, weights and models, and then serves `service.requests(count)`. It takes
about a second, and under 1 GB on a malloc. A request's work is in a function, as a model's is, so
that no variable keeps an intermediate alive by accident.
"""

from collections.abc import Callable

from benchmarks.costs.programs import control, kept, sizes, sparse
from benchmarks.costs.service import Service

PROGRAMS: dict[str, Callable[[Service], None]] = {
    program.__name__: program
    for family in (kept, sparse, sizes, control)
    for program in family.PROGRAMS
}
