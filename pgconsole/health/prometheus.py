"""Metrics in Prometheus's format."""

import logging
from collections.abc import Callable, Iterator, Sequence

import psycopg
from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pgconsole.db.failures import explain
from pgconsole.errors import Error
from pgconsole.health.metrics import Metric

log = logging.getLogger("pgconsole")


class _Gauges(Collector):
    def __init__(self, read: Callable[[], Sequence[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            metrics = self._read()
        except (Error, psycopg.Error) as error:
            log.warning("pgconsole: %s", explain(error))
            metrics = ()
        yield GaugeMetricFamily("pgconsole_up", "1 if the database answered.", value=bool(metrics))
        for metric in metrics:
            family = GaugeMetricFamily(metric.name, metric.help)
            for sample in metric.samples:
                family.add_sample(metric.name, sample.labels, sample.value)
            yield family


def _registry(read: Callable[[], Sequence[Metric]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Gauges(read))
    return registry


def exposition(metrics: Sequence[Metric]) -> str:
    return generate_latest(_registry(lambda: metrics)).decode()


def serve(
    read: Callable[[], Sequence[Metric]], host: str, port: int, announce: Callable[[int], None]
) -> None:
    """Calls `read` for each scrape, until interrupted. `announce` is given the port."""
    try:
        server, thread = start_http_server(port, host, _registry(read))
    except OSError as error:
        raise Error(f"cannot listen on {host} port {port}: {error.strerror}") from None
    announce(server.server_port)
    thread.join()
