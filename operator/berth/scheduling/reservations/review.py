"""What time and the nodes do to a Reservation: it expires, or its slots are lost or stranded."""

import math
from dataclasses import replace

import numpy as np

from berth.scheduling.attempt import Attempt
from berth.scheduling.reservations.book import Reservations
from berth.scheduling.reservations.booking import Booking
from berth.scheduling.reservations.starting import approach_start


def review(book: Reservations, booking: Booking, now: float) -> float | None:
    """Return when to look again, if ever. The ledger must be complete."""
    if booking.terms is None or booking.expired:
        return None
    book.ledger.timetable.now, deadline = now, booking.deadline
    if deadline is not None and now >= deadline:
        booking.expired = booking.awaits_record = True
        for slot in booking.slots.values():
            book.sync(booking, slot)
        book.enqueue(booking)
        return None
    book.scale_down(booking, booking.terms.spec.replicas)
    if booking.refills:
        book.refill(booking)
    if booking.secured_since is None and not booking.slots:  # There is nothing to wait for.
        booking.secured_since = math.ceil(now)
    due = [approach_start(book, booking, now), *_look_at_nodes(book, booking, now)]
    _secure(book, booking, now)
    if booking.available_since is None and booking.secured_since and not booking.is_ahead:
        booking.available_since = math.ceil(now)  # It is stored in whole seconds.
        booking.awaits_record = True
    due.append(booking.deadline)
    return min((moment for moment in due if moment is not None), default=None)


def _secure(book: Reservations, booking: Booking, now: float) -> None:
    """New slots become Held together, once all their placeholders are admitted. Headroom's do so
    one by one.
    """
    fresh = [slot for slot in booking.held() if not slot.secured]
    for batch in filter(None, [[slot] for slot in fresh] if booking.refills else [fresh]):
        if any(slot.stranded_since is not None for slot in batch):
            book.start_over(booking, batch)
            continue
        holds = (book.ledger.holds.get(slot.key) for slot in batch)
        if all(hold and book.backing.is_secured(hold) for hold in holds):
            for slot in batch:
                slot.secured = True
            booking.awaits_record = True
            booking.avoid.clear()
            booking.secured_since = booking.secured_since or math.ceil(now)


def _look_at_nodes(book: Reservations, booking: Booking, now: float) -> list[float]:
    """Return when stranded slots are due to move."""
    ledger, slots = book.ledger, booking.held()
    if not slots or booking.terms is None:
        return []
    profile = book.profiles[booking.manifest.scheduler_name]
    # A slot keeps its node whatever becomes of the claims that its template names.
    attempt = Attempt(
        ledger, replace(booking.terms.stand_in, volumes=None, device_claims=()), profile
    )
    usable, checked = attempt.passing_static(), attempt.checked_requests()
    for name, amount in checked.items():  # Its GPUs may have failed.
        usable &= ledger.nodes.allocatable[name] >= amount
    has_ports = bool(booking.terms.stand_in.ports)
    suspect = np.any(
        [ledger.nodes.free[name] < 0 for name in booking.terms.stand_in.requests], axis=0
    )
    due, changed = [], False
    for slot in slots:
        assert slot.node is not None
        row, was_moving = ledger.nodes.row_of[slot.node], slot.moving
        trouble = book.backing.trouble(slot.node, slot.uid)
        if is_hopeless := book.backing.is_hopeless(slot.node, slot.uid):
            booking.avoid.add(slot.node)
        # Only the slots that the columns make suspect are looked at one by one.
        is_robbed = (suspect[row] or has_ports or bool(slot.devices)) and book.is_robbed(slot)
        if usable[row] and not is_hopeless and not is_robbed:
            slot.stranded_since, slot.moving = None, False
        elif not slot.secured:
            slot.stranded_since = now
        elif not ledger.nodes.present[row]:
            book.lose(booking, slot)
            changed = True
        else:
            if ledger.consumers(slot.key, slot.node):  # It stays with them; only the status tells.
                slot.stranded_since, slot.moving = math.inf, False
                changed |= was_moving
                continue
            slot.stranded_since = min(now, slot.stranded_since or now)
            # With its placeholder drained away, there is nothing left to wait for.
            is_urgent = trouble or ledger.nodes.at(row).cordoned_by
            moves_at = slot.stranded_since + (0 if is_urgent else book.settings.move_after)
            slot.moving = now >= moves_at
            due += [] if slot.moving else [moves_at]
        changed |= slot.moving != was_moving
    if changed:
        book.enqueue(booking, retry=True)
    return due
