"""The live scheduler: feeds the engine, runs its cycles, and carries out its plans."""

import asyncio
import gc
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog

from berth.api.config import Config
from berth.api.pod import Pod
from berth.api.pod_manifest import PodManifest
from berth.controllers.reservation import ReservationReconciler
from berth.kube import events, feeds
from berth.kube.binder import Binder
from berth.kube.client import Client
from berth.kube.informer import Informer
from berth.kube.pod_status import PodStatus
from berth.kube.writer import Writer
from berth.scheduling.cluster import SCHEDULER_ERROR, Cluster
from berth.scheduling.cycle import Cycle
from berth.scheduling.plan import Bind, Plan
from berth.scheduling.queue import SWEEP_INTERVAL
from berth.server.metrics import Metrics

log = structlog.get_logger()

_WRITES_IN_FLIGHT = 32


class Scheduler:
    def __init__(
        self,
        client: Client,
        config: Config,
        cluster: Cluster,
        metrics: Metrics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._cluster, self._metrics, self._tasks = cluster, metrics, tasks
        self._max_binds = config.binds_in_flight
        self._cycle = Cycle(cluster)
        self._news = asyncio.Event()
        self._stopping = False

        self._binder = Binder(
            client,
            cluster,
            self._cycle,
            tasks,
            on_bound=self._bound,
            on_failed=self._waits,
            on_idle=self._news.set,
        )
        # Owners wait for a slot's record, so only reports and events give way to binds.
        records = Writer(tasks, lambda: _WRITES_IN_FLIGHT)
        reports = Writer(tasks, self._spare_width)
        notes = Writer(tasks, self._spare_width, max_backlog=events.MAX_BACKLOG)
        self._writers = (records, reports, notes)
        self._events = events.Events(client, notes)
        self._pod_status = PodStatus(client, cluster, reports)
        self.reservations = ReservationReconciler(
            client, cluster, records, self._events, self._news.set
        )

        self._context = [Informer(client, f, self._news.set) for f in feeds.context_feeds(cluster)]
        pods = replace(feeds.pod_feed(cluster), on_set=self._see_pod)
        self._pods = Informer(client, pods, self._news.set)

    def problems(self) -> list[str]:
        informers: list[Informer[Any]] = [*self._context, self._pods]
        return [
            each.problem or f"still listing {each.kind}"
            for each in informers
            if each.problem or not each.synced.is_set()
        ]

    async def run(self) -> None:
        await self._sync()
        while not self._stopping:
            self._news.clear()
            self.reservations.reconcile_changed()
            plan = self._cycle.run(time.time, self._max_binds - self._binder.in_flight)
            self._carry_out(plan)
            self.reservations.reconcile_changed()
            if plan.unfinished:
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(SWEEP_INTERVAL):
                        await self._news.wait()

    async def drain(self, patience: float) -> None:
        """Decide nothing more, and give the writes in flight some time to end."""
        self._stopping = True
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            if not self._binder.in_flight and not any(self._writers):
                break
            await asyncio.sleep(0.01)

    async def _sync(self) -> None:
        for informers in (self._context, [self._pods]):
            for informer in informers:
                self._tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
        gc.freeze()  # What exists now is mostly long-lived; collections need not walk it again.
        cluster = self._cluster
        log.info(
            "scheduling",
            names=list(cluster.profiles),
            nodes=cluster.ledger.nodes.count,
            bound=len(cluster.ledger.placements),
            pending=len(cluster.pending),
            holds=len(cluster.ledger.holds),
        )

    def _see_pod(self, manifest: PodManifest) -> None:
        self._cluster.set_pod(Pod.read(manifest))
        self._pod_status.refresh(manifest.metadata.uid)

    def _carry_out(self, plan: Plan) -> None:
        for bind in plan.binds:
            self._binder.start(bind)
        for wait in plan.waits:
            self._waits(wait.pod)
        for pod in plan.skipped:
            self._events.failed_scheduling(events.about(pod), f"skip schedule deleting pod: {pod}")
        for pod, error in plan.errors:
            log.error("an attempt failed", pod=str(pod), exc_info=error)

    def _bound(self, bind: Bind) -> None:
        log.debug("bound", pod=str(bind.pod), node=bind.spot.node)
        self._metrics.attempt("scheduled", bind.pod.scheduler_name)
        self._events.scheduled(events.about(bind.pod), bind.spot.node)

    def _waits(self, pod: Pod) -> None:
        diagnosis = self._cluster.diagnoses.get(pod.uid)
        if diagnosis is None:  # It was woken and placed later in the same cycle.
            return
        result = "error" if diagnosis.reason == SCHEDULER_ERROR else "unschedulable"
        self._metrics.attempt(result, pod.scheduler_name)
        self._pod_status.refresh(pod.uid)
        self._events.failed_scheduling(events.about(pod), diagnosis.message)

    def _spare_width(self) -> int:
        """While pods queue for the API server, other writes only trickle."""
        busy = self._cluster.queue.has_ready() or 2 * self._binder.in_flight > self._max_binds
        return 1 if busy else _WRITES_IN_FLIGHT
