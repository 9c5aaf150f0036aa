"""Keeps the ledger's holds in step with Reservations.

A slot's node is decided in memory and then recorded in the status. The room is held while either
says so, and takes consumers only while both do. So room that a status reports is always there,
and a kill between the two steps strands no consumer.
"""

import math
from collections.abc import Iterable, Mapping

from berth.api.pod import Pod
from berth.api.reservation import ALLOCATED_ANNOTATION, ReservationManifest, SlotKey, SlotState
from berth.api.wire import describe
from berth.ledger.holds import Hold, HoldKey, Owners
from berth.ledger.ledger import Ledger
from berth.plugins.protocols import Change
from berth.scheduling.booking import Booking, Slot, Terms
from berth.scheduling.changes import DEPARTURE
from berth.scheduling.diagnosis import Diagnosis
from berth.scheduling.profile import Profile
from berth.scheduling.queue import Queue
from berth.scheduling.units import Slots

#: How long owners wait for a slot that is being recorded before they settle for free room.
RECORDING_PATIENCE = 3.0


class Reservations:
    def __init__(self, ledger: Ledger, queue: Queue, profiles: Mapping[str, Profile]) -> None:
        self._ledger, self._queue, self._profiles = ledger, queue, profiles
        self.bookings: dict[str, Booking] = {}
        self._changed: dict[str, None] = {}
        self._awaited: dict[Owners, dict[str, float]] = {}

    def mark_changed(self, uid: str) -> None:
        self._changed[uid] = None

    def take_changed(self) -> list[str]:
        """The UIDs of the Reservations that may need a review or a new status."""
        changed, self._changed = list(self._changed), {}
        return changed

    # What the watch says.

    def observe(self, manifest: ReservationManifest) -> None:
        uid = manifest.metadata.uid
        ended = manifest.status is not None and manifest.status.ended
        if ended or manifest.scheduler_name not in self._profiles:
            self.forget(uid)
            return
        booking = self.bookings.get(uid)
        edited = booking is None or booking.manifest.spec != manifest.spec
        if booking is None:
            booking = self.bookings[uid] = Booking.resume(manifest)
        booking.manifest = manifest
        if edited:
            self._read_spec(booking)
        recorded = {s.id: s.node_name for s in booking.stored.slots if s.state is SlotState.HELD}
        for slot in booking.slots.values():
            if edited or slot.recorded_node != recorded.get(slot.key.slot):
                slot.recorded_node = recorded.get(slot.key.slot)
                self._sync(booking, slot)
        if all(slot.spent or slot.node == slot.recorded_node for slot in booking.slots.values()):
            self._stop_awaiting(booking)
        self._enqueue(booking, retry=edited)

    def forget(self, uid: str) -> None:
        if booking := self.bookings.pop(uid, None):
            self._queue.remove(uid)
            self._stop_awaiting(booking)
            for slot in booking.slots.values():
                self._put(slot.key, None)
            self._changed[uid] = None

    def hold_of(self, pod: Pod) -> SlotKey | None:
        """The slot that a bound pod draws on.

        Anyone can write the annotation, so it counts only on an owner on the slot's node.
        A consumer stays one if it is relabelled, or the owners are edited.
        """
        known = self._ledger.placements.get(pod.uid)
        if known and known.node == pod.node_name and isinstance(known.hold, SlotKey):
            return known.hold
        if not pod.annotations.get(ALLOCATED_ANNOTATION):
            return None
        try:
            key = SlotKey.from_annotation(pod.annotations[ALLOCATED_ANNOTATION])
            booking = self.bookings[key.uid]
            slot = booking.slots[key.slot]
        except (ValueError, KeyError):
            return None
        is_owner = (
            booking.terms is not None and booking.terms.owners.include(pod, self._ledger.catalog)
        ) or any(listed.uid == pod.uid for listed in booking.stored.current_owners)
        return key if is_owner and slot.node == pod.node_name else None

    def touch(self, holds: Iterable[HoldKey | None]) -> None:
        """Something changed about these holds' consumers or nodes."""
        for key in holds:
            if isinstance(key, SlotKey) and (booking := self.bookings.get(key.uid)):
                self._changed[key.uid] = None
                if slot := booking.slots.get(key.slot):
                    self._sync(booking, slot)

    # What the cycle decides.

    def hold_for(self, booking: Booking, slot: Slot, node: str) -> Hold:
        assert booking.terms is not None
        return Hold(
            slot.key,
            node,
            booking.terms.stand_in,
            booking.terms.owners,
            single_use=booking.terms.spec.allocate_once,
            open=slot.recorded_node == node and not booking.expired,
        )

    def placed(self, booking: Booking, nodes: Iterable[tuple[Slot, str]], now: float) -> None:
        """The cycle has put these slots' holds in the ledger."""
        assert booking.terms is not None
        for slot, node in nodes:
            slot.node = node
        booking.diagnosis = None
        if booking.available_since is None:
            booking.available_since = math.ceil(now)  # It is stored in whole seconds.
        self._awaited.setdefault(booking.terms.owners, {})[booking.uid] = now + RECORDING_PATIENCE
        self._queue.wake(Change.NEIGHBOURS | Change.HOLD_OPENED)
        self._enqueue(booking)

    def refused(self, booking: Booking, diagnosis: Diagnosis) -> None:
        booking.diagnosis = diagnosis
        self._changed[booking.uid] = None

    def awaited_until(self, owned: Iterable[Owners]) -> float:
        """Until when such an owner should wait for a slot that is about to open."""
        # The latest deadline is the last one added.
        latest = (next(reversed(self._awaited[o].values())) for o in owned if o in self._awaited)
        return max(latest, default=0)

    def annotations(self, hold: HoldKey | None, pod: Pod) -> dict[str, str]:
        """What a pod's Binding records about the hold that it takes."""
        if isinstance(hold, SlotKey):
            return {
                ALLOCATED_ANNOTATION: hold.annotation(self.bookings[hold.uid].manifest.metadata)
            }
        # A Binding cannot remove a copy that came with the pod's manifest, but it can blank it.
        return {ALLOCATED_ANNOTATION: ""} if ALLOCATED_ANNOTATION in pod.annotations else {}

    # What time does.

    def review(self, booking: Booking, now: float) -> None:
        """Expire a Reservation, or give up slots whose nodes are gone. Needs a complete ledger."""
        deadline = booking.deadline
        expiring = not booking.expired and deadline is not None and now >= deadline
        booking.expired |= expiring
        nodes = self._ledger.nodes
        lost = [
            s for s in booking.slots.values() if s.node and not s.spent and not nodes.get(s.node)
        ]
        for slot in lost:
            slot.node = None
        if expiring or lost:
            for slot in booking.slots.values():
                self._sync(booking, slot)
            self._enqueue(booking)

    def _read_spec(self, booking: Booking) -> None:
        try:
            terms = Terms.read(booking.manifest)
        except ValueError as error:
            booking.fault = describe(error)
            return
        self._stop_awaiting(booking)
        if booking.terms and booking.terms.stand_in != terms.stand_in:
            # The API server refuses such an edit once a node is on record. This one got in first.
            if booking.stored.available_since is None:
                booking.available_since = booking.diagnosis = None
                for slot in booking.slots.values():
                    slot.node = None
            else:
                terms = terms._replace(stand_in=booking.terms.stand_in)
        booking.terms, booking.fault = terms, ""

    def _sync(self, booking: Booking, slot: Slot) -> None:
        if booking.terms and booking.terms.spec.allocate_once and slot.node and not slot.spent:
            placements = self._ledger.placements
            consumers = self._ledger.consumers(slot.key, slot.node)
            # An assumed consumer shuts the hold, but its bind may yet fail.
            slot.spent = any(placements[uid].pod.node_name for uid in consumers)
        if booking.terms and slot.node and not slot.spent:
            self._put(slot.key, self.hold_for(booking, slot, slot.node))
        else:
            self._put(slot.key, None)

    def _put(self, key: SlotKey, hold: Hold | None) -> None:
        previous = self._ledger.holds.get(key)
        if hold == previous:
            return
        if hold:
            self._ledger.set_hold(hold)
            self._queue.wake(
                Change.HOLD_OPENED if previous else Change.HOLD_OPENED | Change.NEIGHBOURS
            )
        else:
            self._ledger.remove_hold(key)
            self._queue.wake(DEPARTURE | Change.HOLD_OPENED)

    def _enqueue(self, booking: Booking, *, retry: bool = False) -> None:
        self._changed[booking.uid] = None
        if booking.terms and not booking.fault and not booking.expired and booking.unplaced():
            profile = self._profiles[booking.manifest.scheduler_name]
            self._queue.add(Slots(booking.terms.stand_in, profile), retry=retry)
        else:
            self._queue.remove(booking.uid)

    def _stop_awaiting(self, booking: Booking) -> None:
        if booking.terms and (awaited := self._awaited.get(booking.terms.owners)):
            awaited.pop(booking.uid, None)
            if not awaited:
                del self._awaited[booking.terms.owners]
