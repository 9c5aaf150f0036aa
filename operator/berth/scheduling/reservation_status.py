"""Derives a Reservation's status from the books. Nothing in it is ever incremented."""

from collections import Counter
from typing import Literal, NamedTuple

from berth.api.meta import timestamp
from berth.api.quantity import PODS, format_amount
from berth.api.reservation import (
    MAX_LISTED_OWNERS,
    Consumer,
    Phase,
    ReservationStatus,
    SlotState,
    SlotStatus,
)
from berth.api.schema import Condition
from berth.ledger.ledger import Ledger
from berth.scheduling.booking import Booking, Slot


class _Verdict(NamedTuple):
    status: Literal["True", "False"]
    reason: str
    message: str


def reservation_status(booking: Booking, ledger: Ledger, now: float) -> ReservationStatus:
    placed = {slot.key: slot.node for slot in booking.slots.values() if slot.node}
    drawing = (
        ledger.placements[uid].pod
        for key, node in placed.items()
        for uid in ledger.consumers(key, node)
    )
    consumers = sorted((pod for pod in drawing if pod.node_name), key=lambda pod: pod.uid)
    size = booking.terms.stand_in.requests if booking.terms and placed else {}
    names = sorted(size.keys() - {PODS})
    used: Counter[str] = Counter()
    for pod in consumers:
        used.update(pod.requests)

    phase = _phase(booking)
    scheduled = _scheduled(booking)
    verdicts = {}
    if scheduled:
        verdicts["Scheduled"] = scheduled
    if ready := _ready(booking, ledger, phase, scheduled):
        verdicts["Ready"] = ready
    since = booking.available_since
    return ReservationStatus(
        phase=phase,
        node_name=next(iter(placed.values()), None) if len(booking.slots) == 1 else None,
        slots=[
            SlotStatus(id=number, node_name=slot.node, state=_state(booking, slot))
            for number, slot in booking.slots.items()
        ],
        available_since=None if since is None else timestamp(since),
        allocatable={name: format_amount(name, size[name] * len(placed)) for name in names},
        allocated={name: format_amount(name, used[name]) for name in names if used[name]},
        current_owners=[
            Consumer(namespace=pod.namespace, name=pod.name, uid=pod.uid)
            for pod in consumers[:MAX_LISTED_OWNERS]
        ],
        owner_count=len(consumers),
        conditions=[_condition(booking, kind, each, now) for kind, each in verdicts.items()],
    )


def _phase(booking: Booking) -> Phase:
    if all(slot.spent for slot in booking.slots.values()):
        return Phase.SUCCEEDED
    if booking.expired:
        return Phase.FAILED
    return Phase.PENDING if booking.available_since is None else Phase.AVAILABLE


def _state(booking: Booking, slot: Slot) -> SlotState:
    if slot.spent:
        return SlotState.SPENT
    if booking.expired:
        return SlotState.RELEASED
    return SlotState.HELD if slot.node else SlotState.PENDING


def _scheduled(booking: Booking) -> _Verdict | None:
    if not booking.unplaced():
        nodes = ", ".join(slot.node for slot in booking.slots.values() if slot.node)
        return _Verdict("True", "Scheduled", f"Placed on {nodes}")
    if booking.fault:
        return _Verdict("False", "InvalidSpec", booking.fault)
    if booking.diagnosis:
        return _Verdict("False", booking.diagnosis.reason, booking.diagnosis.summary)
    if booking.available_since is not None:
        return _Verdict("False", "SlotLost", "Its node is gone; it will be placed again")
    return None


def _ready(
    booking: Booking, ledger: Ledger, phase: Phase, scheduled: _Verdict | None
) -> _Verdict | None:
    if phase is Phase.SUCCEEDED:
        return _Verdict("False", "Succeeded", "Every slot has been used")
    if phase is Phase.FAILED:
        return _Verdict("False", "Expired", "Its time is up, and the room has been released")
    if booking.fault:
        return _Verdict("False", "InvalidSpec", booking.fault)
    if scheduled is None or scheduled.status == "False":
        return scheduled
    assert booking.terms is not None
    nodes = ledger.nodes
    for slot in booking.slots.values():
        if slot.node and not slot.spent:
            row = nodes.row_of[slot.node]
            for name in booking.terms.stand_in.requests:
                if nodes.free[name][row] < 0:
                    message = f"Node {slot.node} no longer has all the {name} that was reserved"
                    return _Verdict("False", "RoomTaken", message)
    return _Verdict("True", "Available", "The room is held for its owners")


def _condition(booking: Booking, kind: str, verdict: _Verdict, now: float) -> Condition:
    unchanged = (
        each.last_transition_time
        for each in booking.stored.conditions
        if (each.type, each.status) == (kind, verdict.status)
    )
    return Condition(
        type=kind,
        status=verdict.status,
        reason=verdict.reason,
        message=verdict.message,
        observed_generation=booking.manifest.metadata.generation,
        last_transition_time=next(unchanged, timestamp(now)),
    )
