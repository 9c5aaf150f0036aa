"""Slots that fit nowhere show as pending placeholders, so that autoscalers add the right nodes."""

import json
import zlib

from berth.api.placeholder import Want
from berth.api.quantity import without_pods
from berth.plugins.protocols import UNSCHEDULABLE
from berth.scheduling.reservations.booking import Booking
from berth.scheduling.room.promises import Kind, Promise


def asks_of(booking: Booking, promise: Promise | None) -> list[Want]:
    terms, diagnosis = booking.terms, booking.diagnosis
    if terms is None or diagnosis is None or diagnosis.reason != UNSCHEDULABLE:
        return []
    like = terms.stand_in
    if like.node_name or (promise and promise.kind is Kind.PREEMPTION):
        return []
    has_room = promise.places if promise and promise.kind is Kind.GATHERING else {}
    slots = [s for s in booking.staying() if (s.node is None or s.moving) and s.uid not in has_room]
    want = Want(
        hold="",
        node="",
        requests=without_pods(like.requests),
        ports=like.ports,
        like=like,
        scheduler_name=like.scheduler_name,
        reservation=booking.uid,
        together=tuple(terms.spec.topology.required) if terms.spec.topology else (),
    )
    # All share a name, so that a slot that finds room removes whichever is left over. An edit of
    # the template changes the name, so that they are replaced.
    digest = zlib.crc32(json.dumps(want.manifest("", "")["spec"], sort_keys=True).encode())
    return [want._replace(hold=f"{booking.uid}/pending-{digest:08x}")] * len(slots)
