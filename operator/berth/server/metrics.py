"""Prometheus metrics, under kube-scheduler's names where the meaning is the same."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.kube.client import Client
from berth.plugins.protocols import SCHEDULER_ERROR
from berth.scheduling.cluster import Cluster
from berth.scheduling.plan import Plan
from berth.server.gauges import gauge, gauges_of_books, gauges_of_ledger

# kube-scheduler's own, so that histograms of the two can be added up.
_SECONDS = [0.001 * 2**power for power in range(15)]
_VICTIMS = [2**power for power in range(7)]


class Vitals(NamedTuple):
    leads: bool
    is_ready: bool
    watch_lags: Mapping[str, float]


class Metrics(Collector):
    def __init__(self, cluster: Cluster, client: Client, vitals: Callable[[], Vitals]) -> None:
        self._cluster, self._client, self._vitals = cluster, client, vitals
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        by_result = ["result", "profile"]
        attempts = Counter(
            "scheduler_schedule_attempts", "Attempts to place a pod.", by_result, registry=registry
        )
        self._attempts = {
            (result, profile): attempts.labels(result, profile)
            for result in ("scheduled", "unschedulable", "error")
            for profile in cluster.profiles
        }
        durations = Histogram(
            "scheduler_scheduling_attempt_duration_seconds",
            "From the end of a pod's cycle until its Binding is stored.",
            by_result,
            buckets=_SECONDS,
            registry=registry,
        )
        self._durations = {name: durations.labels("scheduled", name) for name in cluster.profiles}
        self._preemptions = Counter(
            "scheduler_preemption_attempts", "Preemptions that were begun.", registry=registry
        )
        self._victims = Histogram(
            "scheduler_preemption_victims", "Victims of each.", buckets=_VICTIMS, registry=registry
        )
        self._cycles = Histogram(
            "berth_cycle_duration_seconds",
            "Cycles that decided about a pod.",
            buckets=_SECONDS,
            registry=registry,
        )

    def cycle(self, plan: Plan, seconds: float) -> None:
        if plan.binds or plan.waits:
            self._cycles.observe(seconds)
        for pod, diagnosis in plan.waits:
            result = "error" if diagnosis.reason == SCHEDULER_ERROR else "unschedulable"
            self._attempts[result, pod.scheduler_name].inc()
        for eviction in plan.evictions:
            if eviction.preemptor:
                self._preemptions.inc()
                self._victims.observe(len(eviction.victims))

    def bound(self, profile: str, seconds: float) -> None:
        self._attempts["scheduled", profile].inc()
        self._durations[profile].observe(seconds)

    def collect(self) -> Iterator[Metric]:
        leads, is_ready, lags = self._vitals()
        status = dict.fromkeys(self._cluster.profiles, leads)
        yield gauge("leader_election_master_status", "Whether it schedules.", status, "name")
        yield gauge("berth_ready", "Whether /readyz says ok.", is_ready)
        yield gauge("berth_watch_lag_seconds", "Since a watch last spoke.", lags, "resource")
        yield self._requests()
        yield from gauges_of_ledger(self._cluster)
        if leads:  # A standby's books are empty, and zeros would mislead.
            yield from gauges_of_books(self._cluster)

    def _requests(self) -> Metric:
        host = urlsplit(self._client.host).netloc.rpartition("@")[2]
        requests = CounterMetricFamily(
            "rest_client_requests", "Requests to the API server.", labels=["code", "method", "host"]
        )
        for (method, status), count in self._client.outcomes.items():
            requests.add_metric([str(status or "<error>"), method, host], count)
        return requests
