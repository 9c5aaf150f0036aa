"""The Reservation reconciler. It is level-triggered: a wake-up says only which one to look at."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from berth.api.meta import GROUP, VERSION
from berth.api.reservation import Phase, ReservationStatus
from berth.kube.client import Client
from berth.kube.events import Events, Subject
from berth.kube.paths import reservation_path
from berth.kube.writer import Writer
from berth.scheduling.booking import Booking
from berth.scheduling.cluster import Cluster
from berth.scheduling.reservation_status import reservation_status

# Timers run on the monotonic clock and deadlines on the wall clock, which can be set.
_LONGEST_TIMER = 60.0


class ReservationReconciler:
    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        writer: Writer,
        events: Events,
        on_change: Callable[[], None],
    ) -> None:
        self._client, self._cluster, self._writer, self._events = client, cluster, writer, events
        self._on_change = on_change
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def wake(self, uid: str) -> None:
        """Ask for a Reservation to be reconciled before the next cycle."""
        self._cluster.reservations.mark_changed(uid)
        self._on_change()

    def reconcile_changed(self) -> None:
        reservations, now = self._cluster.reservations, time.time()
        for uid in reservations.take_changed():
            if timer := self._timers.pop(uid, None):
                timer.cancel()
            if booking := reservations.bookings.get(uid):
                reservations.review(booking, now)
                if booking.deadline is not None and not booking.expired:
                    delay = min(booking.deadline - now, _LONGEST_TIMER)
                    self._timers[uid] = asyncio.get_running_loop().call_later(delay, self.wake, uid)
                self._writer.submit(uid, partial(self._write_status, uid))

    async def _write_status(self, uid: str) -> None:
        booking = self._cluster.reservations.bookings.get(uid)
        if booking is None:
            return
        before, meta = booking.stored, booking.manifest.metadata
        status = reservation_status(booking, self._cluster.ledger, time.time())
        if status == before or not status.conditions:  # With none, it has not had its turn yet.
            return
        body = {
            "apiVersion": f"{GROUP}/{VERSION}",
            "kind": "Reservation",
            # A slot's node is a record: it must not land on a spec that it was not chosen for.
            "metadata": {"name": meta.name, "uid": uid, "resourceVersion": meta.resource_version},
            "status": status.model_dump(mode="json", exclude_none=True),
        }
        await self._client.request("PUT", f"{reservation_path(meta)}/status", body)
        self._announce(booking, before, status)

    def _announce(
        self, booking: Booking, before: ReservationStatus, after: ReservationStatus
    ) -> None:
        meta, reporter = booking.manifest.metadata, booking.manifest.scheduler_name
        subject = Subject(
            f"{GROUP}/{VERSION}", "Reservation", meta.namespace, meta.name, meta.uid, reporter
        )
        said = {(each.type, each.message) for each in before.conditions}
        for condition in after.conditions:
            if (condition.type, condition.message) in said:
                continue
            if condition.type == "Scheduled" and condition.status == "True":
                self._events.normal(subject, "Scheduled", "Binding", condition.message)
            elif condition.type == "Scheduled":
                self._events.failed_scheduling(subject, condition.message)
            elif after.phase in (Phase.SUCCEEDED, Phase.FAILED):
                self._events.normal(subject, condition.reason, "Releasing", condition.message)
