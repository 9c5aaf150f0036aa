"""Prometheus metrics, under kube-scheduler's names where the meaning is the same."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.scheduling.cluster import Cluster


class Metrics(Collector):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        attempts = Counter(
            "scheduler_schedule_attempts",
            "Attempts to schedule a pod, by result.",
            ["result", "profile"],
            registry=self.registry,
        )
        self._attempts = {
            (result, profile): attempts.labels(result, profile)
            for result in ("scheduled", "unschedulable", "error")
            for profile in cluster.profiles
        }

    def attempt(self, result: str, profile: str) -> None:
        self._attempts[result, profile].inc()

    def collect(self) -> Iterator[Metric]:
        cluster, ledger = self._cluster, self._cluster.ledger
        depths = cluster.queue.depths()
        pending = GaugeMetricFamily("scheduler_pending_pods", "Waiting units.", labels=["queue"])
        for queue in ("active", "backoff", "unschedulable", "gated"):
            pending.add_metric([queue], depths[queue])
        yield pending

        size = GaugeMetricFamily("scheduler_cache_size", "Objects in the ledger.", labels=["type"])
        size.add_metric(["nodes"], ledger.nodes.count)
        size.add_metric(["pods"], len(ledger.placements))
        size.add_metric(["assumed_pods"], sum(map(cluster.is_assumed, cluster.pending)))
        size.add_metric(["holds"], len(ledger.holds))
        yield size
