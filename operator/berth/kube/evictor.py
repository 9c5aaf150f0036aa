"""Deletes victims as kube-scheduler does: marked first, then with their own grace period.

It is a plain delete, not the Eviction API, because to preemption a budget is only a preference.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from berth.api.meta import timestamp
from berth.api.pod import PREEMPTED, Pod
from berth.kube.client import STRATEGIC_PATCH, ApiError, Client
from berth.kube.paths import pod_path
from berth.kube.writers import Writers
from berth.scheduling.plan import Eviction, Subject

_SIDE_BY_SIDE = 16


class Evictor:
    def __init__(
        self,
        client: Client,
        writers: Writers,
        is_due: Callable[[Eviction, Pod], bool],
        secure: Callable[[Iterable[str]], Awaitable[None]],
    ) -> None:
        """`is_due` says whether a victim is still there, and still wanted gone."""
        self._client, self._writers = client, writers
        self._is_due, self._secure = is_due, secure

    def start(self, eviction: Eviction) -> None:
        self._writers.records.submit(
            ("evict", eviction.victims[0].uid), partial(self._evict, eviction)
        )

    async def _evict(self, eviction: Eviction) -> None:
        await self._secure(eviction.nodes)
        await self._for_each(eviction, self._mark)
        await self._for_each(eviction, self._delete)

    async def _for_each(
        self, eviction: Eviction, step: Callable[[Eviction, Pod], Awaitable[None]]
    ) -> None:
        """One that cannot be marked stops them all: the others would be evicted in vain."""
        victims, failures = iter(eviction.victims), []

        async def work() -> None:
            for pod in filter(partial(self._is_due, eviction), victims):
                try:
                    await step(eviction, pod)
                except ApiError as error:
                    # It is gone, or a new pod has its name: a patch of the UID is called invalid.
                    if error.status not in (404, 409, 422):
                        failures.append(error)

        await asyncio.gather(*(work() for _ in eviction.victims[:_SIDE_BY_SIDE]))
        if failures:
            raise failures[0]

    async def _mark(self, eviction: Eviction, pod: Pod) -> None:
        why = eviction.notice or (
            "preempting to accommodate a higher priority pod"
            if eviction.preemptor
            else _BROKEN_GANG
        )
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": PREEMPTED,
            "message": f"{eviction.scheduler_name}: {why}",
            "lastTransitionTime": timestamp(time.time()),
        }
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        path = f"{pod_path(pod)}/status"
        await self._client.request("PATCH", path, patch, content_type=STRATEGIC_PATCH)

    async def _delete(self, eviction: Eviction, pod: Pod) -> None:
        options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
        if eviction.longest_grace and (
            pod.terminating or pod.grace_period > eviction.longest_grace
        ):
            options["gracePeriodSeconds"] = eviction.longest_grace
        await self._client.request("DELETE", pod_path(pod), options)
        subject, events = Subject.pod(pod, eviction.scheduler_name), self._writers.events
        if eviction.notice:
            events.normal(subject, "Reclaimed", "Preempting", f"Deleted, because {eviction.notice}")
        elif eviction.preemptor:
            note = f"Preempted by pod {eviction.preemptor} on node {pod.node_name}"
            events.normal(subject, "Preempted", "Preempting", note)
        else:
            events.normal(subject, "GangUndone", "Preempting", f"Deleted, because {_BROKEN_GANG}")


_BROKEN_GANG = "its gang is below its minimum and could not be completed"
