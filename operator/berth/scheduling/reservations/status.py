"""Derives a Reservation's status from the books. Nothing in it is ever incremented."""

from berth.api.meta import timestamp
from berth.api.quantity import format_each, total_of
from berth.api.reservation import (
    MAX_LISTED_OWNERS,
    Consumer,
    HeldDevice,
    Phase,
    ReservationStatus,
    SlotState,
    SlotStatus,
)
from berth.scheduling.conditions import Verdict, conditions
from berth.scheduling.reservations.book import Reservations
from berth.scheduling.reservations.booking import Booking, Slot

_BOOKED = "NotStarted"


def reservation_status(book: Reservations, booking: Booking, now: float) -> ReservationStatus:
    ledger = book.ledger
    slots, terms, since = booking.staying(), booking.terms, booking.secured_since
    placed = {slot.key: slot.node for slot in slots if slot.node and slot.secured}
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
    scheduled = _scheduled(book, booking, slots)
    verdicts = {"Scheduled": scheduled, "Ready": _ready(book, booking, phase, scheduled)}
    if booking.window:
        verdicts["Secured"] = _secured(booking, scheduled, verdicts["Ready"])
    return ReservationStatus(
        phase=phase,
        node_name=slots[0].node if len(slots) == 1 else None,
        replicas=len(placed),
        ready=0 if booking.expired else sum(slot.secured for slot in booking.held()),
        desired=terms.spec.replicas if terms else booking.stored.desired,
        slots=[_slot(booking, slot) for slot in slots if slot.node or slot.lost or slot.waiting_on],
        slot_size=None if since is None else format_each(size),
        next_slot=booking.next_slot if since is not None else 0,
        secured_since=timestamp(since) if since and booking.window else None,
        available_since=timestamp(booking.available_since) if booking.available_since else None,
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
    if slots and not booking.refills and all(slot.spent for slot in slots):
        return Phase.SUCCEEDED
    if booking.expired:
        return Phase.FAILED
    if booking.available_since is not None:
        return Phase.AVAILABLE
    return (
        Phase.WAITING
        if booking.is_ahead or (slots and all(slot.waiting_on or slot.node for slot in slots))
        else Phase.PENDING
    )


def _slot(booking: Booking, slot: Slot) -> SlotStatus:
    if slot.spent:
        state = SlotState.SPENT
    elif booking.expired:
        state = SlotState.RELEASED
    elif slot.waiting_on or not slot.secured:
        state = SlotState.WAITING
    elif slot.lost:
        state = SlotState.LOST
    else:
        state = SlotState.BOOKED if booking.is_ahead else SlotState.HELD
    return SlotStatus(
        id=slot.key.slot,
        node_name=slot.node or slot.waiting_on,
        state=state,
        devices=[HeldDevice(driver=d, pool=p, device=name) for d, p, name in slot.devices] or None,
        adopted=list(slot.adopted) or None,
        annotations=dict(slot.annotations) or None,
    )


def _scheduled(book: Reservations, booking: Booking, slots: list[Slot]) -> Verdict | None:
    missing = [slot for slot in slots if slot.node is None]
    if booking.fault and (missing or booking.terms is None):
        return Verdict(False, "InvalidSpec", booking.fault)
    if missing and booking.terms and booking.is_ahead and not booking.is_due:
        due_at = timestamp(max(booking.terms.spec.due_at, 0))
        return Verdict(False, "NotYetDue", f"Nothing is held until {due_at}")
    if not missing and (fresh := [slot for slot in slots if not slot.secured]):
        message = f"{len(fresh)} slot(s) wait for a kubelet to admit their placeholders"
        return Verdict(False, "WaitingForRoom", _trouble(book, fresh) or message)
    if not missing:
        nodes = list(dict.fromkeys(slot.node for slot in slots if slot.node))
        where = ", ".join(nodes) if 0 < len(nodes) <= 3 else f"{len(nodes)} nodes"
        return Verdict(True, "Scheduled", f"Placed on {where}")
    why = booking.diagnosis.summary if booking.diagnosis else ""
    if (waiting := sum(slot.waiting_on is not None for slot in missing)) == len(missing):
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
    book: Reservations, booking: Booking, phase: Phase, scheduled: Verdict | None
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
    slots = booking.held()
    if stranded := [slot for slot in slots if slot.stranded_since is not None]:
        why = booking.diagnosis.summary if booking.diagnosis else ""
        if robbed := next(filter(book.is_robbed, stranded), None):
            reason, what = (
                "RoomTaken",
                f"Node {robbed.node} no longer has the room, device or host port reserved",
            )
        else:
            reason, what = (
                "NodeUnusable",
                f"{len(stranded)} slot(s) are on unusable nodes, such as {stranded[0].node}",
            )
        return Verdict(False, reason, f"{what}. A slot that is unused is moved. {why}".strip())
    if trouble := _trouble(book, slots):
        return Verdict(False, "PlaceholderMissing", trouble)
    if booking.is_ahead:
        return Verdict(False, _BOOKED, f"The room is booked from {booking.terms.spec.starts_at}")
    return Verdict(True, "Available", "The room is held for its owners")


def _secured(booking: Booking, scheduled: Verdict | None, ready: Verdict | None) -> Verdict:
    if ready and (ready.holds or ready.reason == _BOOKED):
        return Verdict(True, "Secured", "The room is certain to be there")
    why = ready or scheduled or Verdict(False, "Pending", "It is waiting for its turn")
    is_settled = why.reason in ("WaitingForRoom", "Pending") or not booking.is_at_risk
    return why._replace(holds=False, reason=why.reason if is_settled else "AtRisk")


def _trouble(book: Reservations, slots: list[Slot]) -> str:
    for slot in slots if book.backing.shadows.troubles else ():
        if why := book.backing.shadows.troubles.get(slot.uid):
            return f"The devices of the slot on {slot.node} are open to other schedulers: {why}"
    for slot in slots if book.backing.placeholders.troubles else ():
        if trouble := book.backing.trouble(slot.node or "", slot.uid):
            return f"The slot on {slot.node} is open to other schedulers: {trouble.why}"
    return ""
