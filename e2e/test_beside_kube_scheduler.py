"""The real kube-scheduler runs beside Berth, with pods waiting for just the room that is held."""

import os
import random

import pytest

from e2e.auditor.reading import condition
from e2e.harness.api import eventually
from e2e.harness.peer import start_kube_scheduler
from tests.builders import deployment, gang, pod, priority_class, reservation, small_nodes

HANDOVERS = int(os.environ.get("BERTH_HANDOVERS", 200))
THEIRS = {"schedulerName": "default-scheduler"}
WEB = {"app": "web"}


@pytest.fixture(autouse=True)
def peer(cluster):
    cluster.apply(priority_class("million", 1_000_000))
    peer = start_kube_scheduler(cluster.plane, profile=THEIRS)
    yield
    peer.check()
    cluster.plane.processes.stop(peer)
    cluster.kubectl("delete", "priorityclass", "million")


def start_backlog(cluster, count, cpu):
    rivals = [pod(f"rival-{n}", cpu, priorityClassName="million", **THEIRS) for n in range(count)]
    cluster.api.create_all(rivals, cluster.namespace)
    eventually(
        lambda: all(condition(cluster.pods()[f"rival-{n}"], "PodScheduled") for n in range(count))
    )


def test_handovers_lose_no_room_although_berth_is_killed_among_them(cluster):
    """The owners outrank the rivals, or kube-scheduler would simply preempt them afterwards."""
    rng, per_node = random.Random(5), 4
    cluster.api.create_all(small_nodes(HANDOVERS // per_node, per_node))
    cluster.apply(reservation("r", 1, replicas=HANDOVERS))
    cluster.reservation("r")
    start_backlog(cluster, 20, 1)

    for number in range(HANDOVERS):
        owner = pod(f"owner-{number}", 1, labels=WEB, priorityClassName="million")
        cluster.api.create(owner, cluster.namespace)
        if rng.random() < 0.05:
            # Wait for a handover to be under way, or over, so that kills fall at every step of one.
            wanted = number - rng.randrange(4)
            eventually(
                lambda w=wanted: len(cluster.placeholders()) <= HANDOVERS - w, interval=0.001
            )
            cluster.restart_berth()
    assert cluster.reservation("r", "Succeeded")["ownerCount"] == HANDOVERS
    cluster.kubectl("wait", "--for=condition=Ready", "pods", "-l", "app=web", "--timeout=120s")
    assert cluster.bound("rival") == {}


def test_a_reusable_slot_is_not_lost_when_its_consumer_shuts_down(cluster):
    cluster.apply(*small_nodes(1), reservation("r", 4, allocateOnce=False))
    cluster.reservation("r")
    start_backlog(cluster, 3, 1)
    for name in "abc":
        cluster.apply(
            pod(name, 3, labels=WEB, priorityClassName="million", terminationGracePeriodSeconds=1)
        )
        cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}")
        cluster.kubectl("delete", "pod", name)
    cluster.reservation("r")
    assert cluster.bound("rival") == {}


def test_a_gang_preempts_a_deployment_once_and_starts(cluster):
    cluster.apply(
        *small_nodes(2), deployment("web", 8, 1, terminationGracePeriodSeconds=1, **THEIRS)
    )
    cluster.kubectl("rollout", "status", "deployment/web")
    cluster.apply(*gang("g", 2, priorityClassName="million"))
    cluster.kubectl("wait", "--for=condition=Ready", "pod/g-0", "pod/g-1")
    events = f"/apis/events.k8s.io/v1/namespaces/{cluster.namespace}/events"

    def count(reason):
        return sum(
            e["reason"] == reason and e["regarding"]["name"].startswith("web")
            for e in cluster.api.items(events)
        )

    eventually(lambda: count("Preempted") == 8)
    assert (count("Scheduled"), cluster.bound("web")) == (8, {})
