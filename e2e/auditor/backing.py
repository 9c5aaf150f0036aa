"""Placeholders and guards: held room is what other schedulers see, and nothing is left behind."""

from collections import Counter

from e2e.auditor.reading import (
    amounts,
    condition,
    is_guard,
    is_placeholder,
    labels,
    name_of,
    requests,
)
from e2e.auditor.world import held_slots


def judge_arrival(world, pod):
    """Call before the change is applied."""
    is_new = pod["kind"] == "Pod" and pod["metadata"]["uid"] not in world.pods
    if is_new and is_placeholder(pod) and pod["status"].get("phase") == "Pending":
        if node := world.nodes.get(name := pod["spec"].get("nodeName")):
            room, used = amounts(node["status"]["allocatable"]), world.used[name]
            if any(used[each] + amount > room[each] for each, amount in requests(pod).items()):
                yield f"the placeholder {name_of(pod)} overcommits {name}"


def judge_backing(world):
    """At rest."""
    backed = Counter()
    for pod in filter(is_placeholder, world.pods.values()):
        uid = labels(pod).get("berth.dev/reservation-uid")
        phase = world.reservations.get(uid, {}).get("status", {}).get("phase")
        if uid and phase not in ("Pending", "Waiting", "Available"):
            yield f"the placeholder {name_of(pod)} is an orphan"
        for resource, amount in requests(pod).items():
            backed[uid, pod["spec"].get("nodeName"), resource] += amount

    for uid, reservation in world.reservations.items():
        if condition(reservation, "Ready").get("status") == "True":
            owed = Counter()
            for slot in held_slots(reservation):
                left = world.unused((uid, slot["id"]), reservation, slot["nodeName"])
                owed.update({(uid, slot["nodeName"], n): q for n, q in left.items() if n != "pods"})
            there = {k: q for k, q in backed.items() if k[0] == uid and k[1] and k[2] != "pods"}
            # What is lent out cannot be backed.
            if there != owed and not (reservation["spec"].get("lend") and Counter(there) <= owed):
                yield f"{name_of(reservation)} is Ready, but its placeholders hold {there}"

    for name, node in world.nodes.items():
        leaving = any(
            "deletionTimestamp" in p["metadata"] for p in world.running.on_node[name].values()
        )
        if any(map(is_guard, node["spec"].get("taints", ()))) and not leaving:
            yield f"a guard is left on {name}"
