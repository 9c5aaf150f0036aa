"""All the informers, as one: the engine's view of the cluster, on the leader and on a standby."""

import asyncio
import time
from typing import Any

from berth.controllers.standby import Standby
from berth.kube.client import Client
from berth.kube.informer import Informer
from berth.scheduling.cluster import Cluster
from berth.scheduling.feeds import feeds_in_order


class Mirror:
    def __init__(self, client: Client, cluster: Cluster, watch_seconds: int) -> None:
        #: Set whenever there may be something new for a cycle to do.
        self.news = asyncio.Event()
        self.loops: list[asyncio.Task[None]] = []
        self._standby = Standby(cluster.ledger)
        self._stages = [
            [Informer(client, self._standby.screen(f), self.news.set, watch_seconds) for f in stage]
            for stage in feeds_in_order(cluster)
        ]
        self._informers = [each for stage in self._stages for each in stage]
        self._behind: list[str] = []

    async def start(self, tasks: asyncio.TaskGroup, *, standby: bool) -> None:
        """Return once everything has been listed."""
        if not standby:
            self._standby.end()
        for stage in self._stages:
            self.loops += (tasks.create_task(i.run(), name=f"the watch of {i.kind}") for i in stage)
            for informer in stage:
                await informer.synced.wait()

    async def take_over(self) -> None:
        """Call on winning the Lease. Afterwards the engine knows all that its predecessor wrote."""
        await self.catch_up()
        self._standby.end()

    async def catch_up(self) -> None:
        async def await_one(informer: Informer[Any]) -> None:
            await informer.catch_up()
            self._behind.remove(informer.kind)

        self._behind = [each.kind for each in self._informers]
        await asyncio.gather(*map(await_one, self._informers))

    def problems(self) -> list[str]:
        return [
            each.problem or f"still listing {each.kind}"
            for each in self._informers
            if each.problem or not each.synced.is_set()
        ] + [f"catching up with {kind}" for kind in self._behind]

    def lags(self) -> dict[str, float]:
        """By kind: for how long its quietest watch has shown no sign of life."""
        latest_first = sorted(self._informers, key=lambda each: -each.heard_at)
        return {each.kind: time.monotonic() - each.heard_at for each in latest_first}
