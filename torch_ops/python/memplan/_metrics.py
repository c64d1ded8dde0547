"""Statistics and findings for Prometheus."""

import functools
import os
from collections.abc import Iterable
from typing import Any

from memplan._library import native


def prometheus_metrics() -> str:
    """Those of all live models, in Prometheus's text format.

    With PROMETHEUS_MULTIPROC_DIR, those of all live processes that share it, labelled by pid.
    """
    return native.prometheus_metrics()


class MetricsCollector:
    """The same, for a registry of prometheus_client.

    A multiprocess endpoint ignores the default registry, and frameworks often make its own registry
    out of the user's reach. So once a collector exists, such registries collect from it too.
    """

    def __init__(self) -> None:
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            _join_multiprocess_registries()

    def collect(self) -> Iterable[Any]:
        from prometheus_client.parser import text_string_to_metric_families

        return text_string_to_metric_families(prometheus_metrics())


@functools.cache
def _join_multiprocess_registries() -> None:
    from prometheus_client import CollectorRegistry
    from prometheus_client.multiprocess import MultiProcessCollector

    collect = CollectorRegistry.collect

    @functools.wraps(collect)
    def collect_with_memplan(registry: Any) -> Iterable[Any]:
        yield from collect(registry)
        members = list(getattr(registry, "_collector_to_names", ()))
        is_multiprocess = any(isinstance(one, MultiProcessCollector) for one in members)
        if is_multiprocess and not any(isinstance(one, MetricsCollector) for one in members):
            yield from MetricsCollector().collect()

    CollectorRegistry.collect = collect_with_memplan  # type: ignore[method-assign, assignment]
