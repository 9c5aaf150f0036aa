"""Amounts are CPUs, and a node has 16 unless it says otherwise."""

import json

from tests.builders import node, pod, reservation
from tests.scene import Scene

ALLOCATED = "berth.dev/reservation-allocated"
WEB = {"app": "web"}


def held(cpu=4, others=12, **spec):
    """One node, with a reusable Reservation `r` and other pods on it."""
    scene = Scene(node("n1"), pod("others", others, nodeName="n1"))
    return scene.add(reservation("r", cpu, **{"allocateOnce": False} | spec)).settle()


def owner(name, cpu, **rest):
    return pod(name, cpu, labels=WEB, **rest)


def taken_by(scene, name):
    claim = scene.objects["Pod", name]["metadata"]["annotations"].get(ALLOCATED)
    return json.loads(claim)["name"] if claim else None


def asking(**affinity):
    return {"annotations": {"berth.dev/reservation-affinity": json.dumps(affinity)}}


def naming(name):
    return {"annotations": {"berth.dev/reservation": name}}


def labelled(manifest, labels=None, annotations=None):
    manifest["metadata"] |= {"labels": labels or {}, "annotations": annotations or {}}
    return manifest


def slot_nodes(scene, name="r", state="Held"):
    return sorted(s["nodeName"] for s in scene.status(name)["slots"] if s["state"] == state)
