"""A Movement evicts a pod only while its destination is held, and leaves nothing behind."""

from e2e.auditor.reading import labels, name_of
from e2e.auditor.world import held_slots


def judge_move(world, change, pod):
    """Call before the change is applied."""
    uid = pod["metadata"]["uid"]
    before = world.pods.get(uid)
    is_going = change == "DELETED" or "deletionTimestamp" in pod["metadata"]
    if not before or "deletionTimestamp" in before["metadata"] or not is_going:
        return
    marks = (c for c in pod["status"].get("conditions", ()) if c["type"] == "DisruptionTarget")
    if not any(each.get("reason") == "EvictionByEvictionAPI" for each in marks):
        return
    moves = [
        move
        for movement in world.movements.values()
        for move in movement.get("status", {}).get("moves", ())
        if move["pod"].get("uid") == uid
    ]
    held = {
        (reservation["metadata"]["name"], slot["nodeName"])
        for reservation in world.reservations.values()
        for slot in held_slots(reservation)
    }
    if moves and not any((move.get("reservation"), move.get("to")) in held for move in moves):
        yield f"{name_of(pod)} was evicted with no destination held"


def judge_leftovers(world):
    """At rest."""
    running = {
        uid: each.get("status", {})
        for uid, each in world.movements.items()
        if "endedAt" not in each.get("status", {})
    }
    for reservation in world.reservations.values():
        if labels(reservation).get("berth.dev/movement-uid") not in (None, *running):
            yield f"{name_of(reservation)} has outlived its Movement"
    draining = {node for status in running.values() for node in status.get("nodes", ())}
    for name, node in world.nodes.items():
        if (
            "berth.dev/cordoned-by" in node["metadata"].get("annotations", ())
            and name not in draining
        ):
            yield f"a cordon is left on {name}"
