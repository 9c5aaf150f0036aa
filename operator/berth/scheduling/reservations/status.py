"""Derives a Reservation's status from the books. Nothing in it is ever incremented."""

from berth.api.demand import ports_clash
from berth.api.meta import timestamp
from berth.api.quantity import format_each, total_of
from berth.api.reservation import (
    MAX_LISTED_OWNERS,
    Consumer,
    Phase,
    ReservationStatus,
    SlotState,
    SlotStatus,
)
from berth.ledger.ledger import Ledger
from berth.scheduling.conditions import Verdict, conditions
from berth.scheduling.reservations.booking import Booking, Slot


def reservation_status(booking: Booking, ledger: Ledger, now: float) -> ReservationStatus:
    slots, terms, since = booking.staying(), booking.terms, booking.available_since
    placed = {slot.key: slot.node for slot in slots if slot.node}
    drawing = (
        ledger.placements[u].pod for key, on in placed.items() for u in ledger.consumers(key, on)
    )
    consumers = sorted((pod for pod in drawing if pod.node_name), key=lambda pod: pod.uid)
    used = total_of(pod.requests for pod in consumers)
    size = (
        {name: terms.stand_in.requests[name] for name in terms.resources}
        if terms
        else _stored_size(booking)
    )

    phase = _phase(booking, slots)
    scheduled = _scheduled(booking, slots)
    verdicts = {"Scheduled": scheduled, "Ready": _ready(booking, ledger, phase, scheduled)}
    return ReservationStatus(
        phase=phase,
        node_name=slots[0].node if len(slots) == 1 else None,
        replicas=len(placed),
        slots=[_slot(booking, slot) for slot in slots if slot.node or slot.lost or slot.waiting_on],
        slot_size=None if since is None else format_each(size),
        next_slot=booking.next_slot if since is not None else 0,
        available_since=None if since is None else timestamp(since),
        ended_at=timestamp(now) if phase in (Phase.SUCCEEDED, Phase.FAILED) else None,
        allocatable=format_each({name: n * len(placed) for name, n in size.items() if placed}),
        allocated=format_each({name: used[name] for name in size if used[name]}),
        current_owners=[
            Consumer(namespace=pod.namespace, name=pod.name, uid=pod.uid)
            for pod in consumers[:MAX_LISTED_OWNERS]
        ],
        owner_count=len(consumers),
        conditions=conditions(verdicts, booking.stored.conditions, booking.manifest.metadata, now),
    )


def _stored_size(booking: Booking) -> dict[str, int]:
    return {
        name: n
        for name, n in (booking.size or {}).items()
        if name in (booking.stored.slot_size or {})
    }


def _phase(booking: Booking, slots: list[Slot]) -> Phase:
    if slots and all(slot.spent for slot in slots):
        return Phase.SUCCEEDED
    if booking.expired:
        return Phase.FAILED
    if booking.available_since is not None:
        return Phase.AVAILABLE
    return Phase.WAITING if any(slot.waiting_on for slot in slots) else Phase.PENDING


def _slot(booking: Booking, slot: Slot) -> SlotStatus:
    if slot.spent:
        state = SlotState.SPENT
    elif booking.expired:
        state = SlotState.RELEASED
    elif slot.waiting_on:
        state = SlotState.WAITING
    else:
        state = SlotState.LOST if slot.lost else SlotState.HELD
    return SlotStatus(
        id=slot.key.slot,
        node_name=slot.node or slot.waiting_on,
        state=state,
        adopted=list(slot.adopted) or None,
        annotations=dict(slot.annotations) or None,
    )


def _scheduled(booking: Booking, slots: list[Slot]) -> Verdict | None:
    missing = [slot for slot in slots if slot.node is None]
    if booking.fault and (missing or booking.terms is None):
        return Verdict(False, "InvalidSpec", booking.fault)
    if not missing:
        nodes = list(dict.fromkeys(slot.node for slot in slots if slot.node))
        where = ", ".join(nodes) if 0 < len(nodes) <= 3 else f"{len(nodes)} nodes"
        return Verdict(True, "Scheduled", f"Placed on {where}")
    why = booking.diagnosis.summary if booking.diagnosis else ""
    if waiting := sum(slot.waiting_on is not None for slot in missing):
        return Verdict(
            False, "WaitingForRoom", f"{waiting} slot(s) wait for pods to leave their room"
        )
    if lost := sum(slot.lost for slot in missing):
        return Verdict(False, "SlotLost", f"{lost} slot(s) lost their node. {why}".strip())
    if booking.diagnosis:
        return Verdict(False, booking.diagnosis.reason, why)
    if booking.stored.conditions:  # What it says now is about an older spec.
        return Verdict(False, "Pending", f"{len(missing)} slot(s) are waiting for their turn")
    return None


def _ready(
    booking: Booking, ledger: Ledger, phase: Phase, scheduled: Verdict | None
) -> Verdict | None:
    if phase is Phase.SUCCEEDED:
        return Verdict(False, "Succeeded", "Every slot has been used")
    if phase is Phase.FAILED:
        return Verdict(False, "Expired", "Its time is up, and the room has been released")
    if booking.terminating:
        return Verdict(False, "Terminating", "It is being deleted, and takes no new consumers")
    # What admission would refuse today does not unmake what is held.
    if booking.fault and not (booking.terms and booking.fault == booking.terms.template.refusal):
        return Verdict(False, "InvalidSpec", booking.fault)
    if scheduled is None or not scheduled.holds:
        return scheduled
    assert booking.terms is not None
    nodes, slots = ledger.nodes, booking.held()
    if stranded := [slot for slot in slots if slot.stranded_since is not None]:
        message = (
            f"{len(stranded)} slot(s) are on nodes that their owners cannot use, such as "
            f"{stranded[0].node}. One that is unused is moved. "
        )
        why = booking.diagnosis.summary if booking.diagnosis else ""
        return Verdict(False, "NodeUnusable", (message + why).strip())
    rows = [nodes.row_of[slot.node] for slot in slots if slot.node]
    for name in booking.terms.stand_in.requests:
        for index in (nodes.free[name][rows] + nodes.tentative[name][rows] < 0).nonzero()[0]:
            message = f"Node {slots[index].node} no longer has all the {name} that was reserved"
            return Verdict(False, "RoomTaken", message)
    for slot in slots if booking.terms.stand_in.ports else ():
        for pod, node, hold, tentative in ledger.pods_on(slot.node or ""):
            if (
                hold != slot.key
                and not tentative
                and ports_clash(pod.ports, booking.terms.stand_in.ports)
            ):
                return Verdict(
                    False, "RoomTaken", f"A pod on {node} has taken a reserved host port"
                )
    return Verdict(True, "Available", "The room is held for its owners")
