"""The auditor's verdict, less what a Berth that was cut off or dead could not have known.

The history is judged twice: as it was, and as Berth may have seen it. A fault must be in both.
"""

from e2e.auditor import audit
from e2e.auditor.world import claimed_slot, held_slots

# The most changes that fit into the time for which a fault can hide one from Berth.
_STALENESS = 500


def broken_promises(initial, changes, *, at_rest):
    faults = set(audit(initial, changes, is_backed=True, at_rest=at_rest))
    for as_seen in (_with_late_withdrawals, _without_unrecorded_consumers):
        if faults:
            remaining = set(audit(initial, as_seen(changes), is_backed=True, at_rest=at_rest))
            for excused in faults - remaining:
                print(f"Excused, as it is no fault{as_seen.__name__.replace('_', ' ')}: {excused}")
            faults &= remaining
    return sorted(faults)


def _with_late_withdrawals(changes):
    """Berth serves a wish until it hears that the wish has been deleted."""

    def place(number):
        change, manifest = changes[number]
        is_going = change == "DELETED" or "deletionTimestamp" in manifest["metadata"]
        is_waiting = manifest["kind"] == "Pod" and "nodeName" not in manifest["spec"]
        is_a_wish = is_waiting or manifest["kind"] in ("Reservation", "PodGroup")
        return number + (_STALENESS if is_going and is_a_wish else 0)

    return [changes[number] for number in sorted(range(len(changes)), key=place)]


def _without_unrecorded_consumers(changes):
    """A consumer that is gone before its single-use slot is stored as Spent leaves no trace."""
    offered, traceless = {}, set()
    for change, manifest in changes:
        uid = manifest["metadata"]["uid"]
        if manifest["kind"] == "Reservation" and manifest["spec"]["allocateOnce"]:
            offered[uid] = {slot["id"] for slot in held_slots(manifest)}
        elif manifest["kind"] == "Pod" and change == "DELETED" and (key := claimed_slot(manifest)):
            if key[1] in offered.get(key[0], ()):
                traceless.add(uid)

    def as_seen(manifest):
        if manifest["metadata"]["uid"] not in traceless:
            return manifest
        return manifest | {"metadata": manifest["metadata"] | {"annotations": {}}}

    return [(change, as_seen(manifest)) for change, manifest in changes]
