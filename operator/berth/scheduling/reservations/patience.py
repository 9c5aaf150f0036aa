"""An owner must not miss its slot because one watch is a moment behind another."""

from collections.abc import Iterable

from berth.api.pod import Pod
from berth.ledger.catalog import Catalog
from berth.ledger.holds import Owners
from berth.scheduling.queue import Queue
from berth.scheduling.reservations.booking import Booking

#: How long owners wait for a slot that is being recorded before they settle for free room.
RECORDING_PATIENCE = 3.0
#: How long a pod waits for the watch to show its controller.
CONTROLLER_PATIENCE = 2.0


class Patience:
    def __init__(self, catalog: Catalog, queue: Queue) -> None:
        self._catalog, self._queue = catalog, queue
        #: The UIDs of the Reservations that know their owners by a controller.
        self.by_controller: set[str] = set()
        self._awaited: dict[Owners, dict[str, float]] = {}

    def worth_waiting_until(self, pod: Pod, owned: Iterable[Owners], unit: str) -> float:
        if self.by_controller and self._catalog.lacks_controller_of(pod):
            return self._queue.first_taken(unit) + CONTROLLER_PATIENCE
        if not self._awaited:
            return 0
        # The latest deadline is the last one added.
        latest = (next(reversed(self._awaited[o].values())) for o in owned if o in self._awaited)
        return max(latest, default=0)

    def await_record(self, booking: Booking, now: float) -> None:
        if booking.terms and not (booking.is_ahead or booking.refills):
            awaited = self._awaited.setdefault(booking.terms.owners, {})
            awaited[booking.uid] = now + RECORDING_PATIENCE

    def stop_awaiting(self, booking: Booking) -> None:
        if booking.terms and (awaited := self._awaited.get(booking.terms.owners)):
            awaited.pop(booking.uid, None)
            if not awaited:
                del self._awaited[booking.terms.owners]
