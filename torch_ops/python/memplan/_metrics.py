"""Statistics and findings for Prometheus."""

from collections.abc import Iterable
from typing import Any

from memplan._library import native


def prometheus_metrics() -> str:
    """Those of all live models, in Prometheus's text format.

    With PROMETHEUS_MULTIPROC_DIR, those of all live processes that share it, labelled by pid.
    """
    return native.prometheus_metrics()


class MetricsCollector:
    """The same, for a registry of prometheus_client."""

    def collect(self) -> Iterable[Any]:
        from prometheus_client.parser import text_string_to_metric_families

        return text_string_to_metric_families(prometheus_metrics())
