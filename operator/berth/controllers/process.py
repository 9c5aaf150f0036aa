"""The `berth run` process. kopf owns it: its signals, its start-up and its clean-up."""

import asyncio
import gc
import itertools
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kopf
import structlog

from berth.api.config import Config
from berth.api.meta import GROUP, VERSION
from berth.api.reservation import Phase
from berth.controllers.reconcilers import WATCHED
from berth.controllers.scheduler import Scheduler
from berth.errors import BerthError
from berth.kube.client import ApiError, Client
from berth.kube.lease import Lease
from berth.scheduling.cluster import Cluster
from berth.scheduling.cycle import Cycle
from berth.server.debug import Debugger
from berth.server.http import Address, health_routes, serving
from berth.server.metrics import Metrics

log = structlog.get_logger()

_DRAIN_SECONDS = 2.0
_KOPF_RESTART_SECONDS = 5.0


@dataclass(frozen=True)
class Options:
    kubeconfig: Path | None
    context: str | None
    config: Config
    listen: Address
    debug_listen: Address | None
    leader_elect: bool
    sole_scheduler: bool


async def run_operator(options: Options) -> None:
    # Pods make millions of short-lived objects and almost no cycles among them.
    gc.set_threshold(50_000, 20, 20)
    cluster = Cluster(options.config, sole_scheduler=options.sole_scheduler)
    cycle, metrics = Cycle(cluster), Metrics(cluster)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(options.kubeconfig, options.context))
        try:
            await client.request("GET", "/api")
        except ApiError as error:
            raise BerthError(f"cannot use the cluster: {error}; check the kubeconfig") from error
        process = _Process(client, options, cycle, metrics)
        routes = health_routes(process.problems, metrics.registry)
        await stack.enter_async_context(serving(routes, options.listen, "--listen"))
        if options.debug_listen:
            debug = Debugger(cluster, cycle, process.is_scheduling).app()
            await stack.enter_async_context(serving(debug, options.debug_listen, "--debug-listen"))
        await process.run()


class _Process:
    def __init__(self, client: Client, options: Options, cycle: Cycle, metrics: Metrics) -> None:
        self._client, self._options, self._cycle, self._metrics = client, options, cycle, metrics
        # In one order everywhere, so that two Berths with names in common cannot deadlock.
        names = sorted(cycle.cluster.profiles) if options.leader_elect else []
        self._leases = [Lease(client, name) for name in names]
        self._work: asyncio.Task[None] | None = None
        self._scheduler: Scheduler | None = None
        self._stop = asyncio.Event()

    def problems(self) -> list[str]:
        """One that stands by is ready, or a rolling update would never replace the leader."""
        if self._scheduler:
            return self._scheduler.problems()
        awaited = next((lease for lease in self._leases if not lease.held), None)
        return awaited.problems() if awaited else ["starting"]

    def is_scheduling(self) -> bool:
        return self._scheduler is not None and self._scheduler.is_scheduling

    async def run(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        kopf.on.startup(registry=registry)(self._start)
        kopf.on.cleanup(registry=registry)(self._finish)
        for plural in WATCHED:
            kopf.on.event(GROUP, VERSION, plural, registry=registry)(self._event)
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True  # It would need the right to watch CRDs.
        settings.networking.error_backoffs = itertools.repeat(5)  # Outlast any outage.
        # An event costs kopf a third of what placing a Reservation costs, so it is shown only the
        # ended ones, for their clean-up. The informer wakes the reconciler for the live ones.
        live = (Phase.PENDING, Phase.WAITING, Phase.AVAILABLE, "")
        ended = ",".join(f"status.phase!={phase}" for phase in live)
        settings.watching.field_selectors[GROUP, VERSION, "reservations"] = ended
        settings.process.ultimate_exiting_timeout = None
        # kopf stops altogether if its watch fails, as when a CRD is deleted. Pods must not notice.
        pause = _KOPF_RESTART_SECONDS
        while not self._stop.is_set():
            tasks = await kopf.spawn_tasks(
                registry=registry,
                settings=settings,
                standalone=True,
                clusterwide=True,
                stop_flag=self._stop,
            )
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
            try:
                await kopf.run_tasks(tasks, ignored=_EveryOtherTask())
            except Exception as error:
                log.warning("kopf stopped, and will be started again", why=repr(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), pause)
            pause = min(2 * pause, 60 * _KOPF_RESTART_SECONDS)
        await self._finish()
        if self._work and not self._work.cancelled():
            self._work.result()

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        await self._client.load_credentials()
        shared = self._client.configuration
        scheme, _space, token = (await self._client.authorization() or "").partition(" ")
        return kopf.ConnectionInfo(
            server=self._client.host,
            ca_path=shared.ssl_ca_cert,
            insecure=not shared.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=shared.cert_file,
            private_key_path=shared.key_file,
            proxy_url=self._client.proxy,
        )

    async def _start(self, **_: Any) -> None:
        if self._work:
            return
        self._work = asyncio.create_task(self._lead())
        self._work.add_done_callback(lambda _: self._stop.set())

    async def _lead(self) -> None:
        try:
            # If any loop or write dies, all stop, and so does the process.
            async with asyncio.TaskGroup() as tasks:
                for lease in self._leases:
                    await lease.acquire()
                    tasks.create_task(lease.keep())
                self._scheduler = Scheduler(
                    self._client, self._options.config, self._cycle, self._metrics, tasks
                )
                await self._scheduler.run()
        except* BerthError as errors:
            raise errors.exceptions[0] from None

    async def _finish(self, **_: Any) -> None:
        if not self._stop.is_set() or self._work is None:
            return
        if self._scheduler and not self._work.done():
            await self._scheduler.drain(_DRAIN_SECONDS)
        self._work.cancel()
        await asyncio.wait([self._work])
        for lease in self._leases:
            await lease.release()

    async def _event(
        self, resource: kopf.Resource, namespace: str | None, name: str, uid: str, **_: Any
    ) -> None:
        if self._scheduler:
            self._scheduler.reconcilers.wake(resource.plural, namespace or "", name, uid)


class _EveryOtherTask(frozenset[Any]):
    """When kopf stops, it cancels every task that it is not told to ignore."""

    def __contains__(self, task: object) -> bool:
        return True
