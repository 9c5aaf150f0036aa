"""Preemption and starvation, through kubectl and the real process."""

import itertools
import signal

import pytest

from e2e.auditor.reading import condition
from e2e.harness.api import eventually
from e2e.harness.peer import start_kube_scheduler
from tests.builders import (
    HOST,
    budget,
    deployment,
    gang,
    member_of,
    node,
    pod,
    pod_group,
    priority_class,
    reservation,
    small_nodes,
)

WEB = {"app": "web"}


@pytest.fixture
def high(cluster):
    """What makes a pod important."""
    cluster.apply(priority_class(cluster.namespace, 1000))
    yield {"priorityClassName": cluster.namespace}
    cluster.kubectl("delete", "priorityclass", cluster.namespace)


def run(cluster, *manifests):
    cluster.apply(*manifests)
    cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s")


def terminating(cluster):
    return {
        name for name, each in cluster.pods().items() if "deletionTimestamp" in each["metadata"]
    }


@pytest.mark.portable
def test_an_important_pod_takes_a_port_from_a_lesser_one(cluster, high):
    run(cluster, pod("victim", port=31998, terminationGracePeriodSeconds=1))
    there = cluster.node_of("victim")
    cluster.apply(pod("vip", port=31998, nodeSelector={HOST: there}, **high))
    assert cluster.node_of("vip") == there
    (event,) = eventually(lambda: cluster.events("victim", "Preempted"))
    assert (
        event["note"]
        == f"Preempted by pod {cluster.pods()['vip']['metadata']['uid']} on node {there}"
    )


def test_freed_room_is_kept_for_the_preemptor_across_a_kill(cluster, high):
    run(cluster, node("n0", 4), pod("quick", 2), pod("slow", 2, terminationGracePeriodSeconds=600))
    cluster.apply(pod("vip", 4, **high))
    eventually(lambda: terminating(cluster) == {"slow"} and "quick" not in cluster.pods())
    assert cluster.pods()["vip"]["status"]["nominatedNodeName"] == "n0"
    mark = condition(cluster.pods()["slow"], "DisruptionTarget")
    assert (mark["reason"], mark["message"]) == (
        "PreemptionByScheduler",
        "berth: preempting to accommodate a higher priority pod",
    )
    cluster.stop_berth()
    cluster.apply(pod("opportunist", 2))
    cluster.start_berth()
    cluster.waits("opportunist", "kept for other pods")
    cluster.kubectl("delete", "pod", "slow", "--grace-period=1")
    assert cluster.node_of("vip") == "n0"


def test_a_stuck_victim_is_given_up_on(cluster, high):
    cluster.restart_berth(config={"preemption": {"patience": "1s"}})
    stuck = pod("stuck", 4, nodeName="n0")
    stuck["metadata"]["finalizers"] = ["example.com/hold"]
    # The stand-in kubelet ends a pod's containers, so only one with no kubelet stays stuck.
    run(cluster, node("n1", 4), pod("a", 2), pod("b", 2))
    cluster.plane.kubelet.process.send_signal(signal.SIGSTOP)
    try:
        cluster.apply(stuck, node("n0", 4))
        cluster.apply(pod("vip", 4, **high))
        assert cluster.node_of("vip") == "n1"
        assert terminating(cluster) == {"stuck"}
    finally:
        cluster.plane.kubelet.process.send_signal(signal.SIGCONT)
        cluster.patch("pod", "stuck", {"metadata": {"finalizers": None}})


def test_a_gang_evicts_only_if_it_then_fits_and_spares_what_a_budget_guards(cluster, high):
    cluster.apply(
        *small_nodes(4), deployment("web", 2, 4), budget("b", WEB, maxUnavailable=1), pod("lone", 4)
    )
    cluster.kubectl("wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "pdb/b")
    cluster.node_of("lone")
    web = cluster.bound("web").keys()
    cluster.apply(*gang("hopeless", 5, **high))
    cluster.gang("hopeless", "Pending", "Unschedulable")
    assert len(cluster.bound()) == 3
    cluster.apply(*gang("g", 3, **high))
    cluster.gang("g", "Scheduled")
    assert (len(web & cluster.pods().keys()), "lone" in cluster.pods()) == (1, False)


def test_a_victim_gang_gives_up_its_surplus_and_then_goes_whole(cluster, high):
    cluster.apply(
        *small_nodes(5), pod_group("low", 4), deployment("low", 5, 4, labels=member_of("low"))
    )
    eventually(lambda: len(cluster.bound("low")) == 5)
    cluster.apply(pod("first", 4, **high))
    cluster.node_of("first")
    assert len(cluster.bound("low")) == 4
    cluster.apply(pod("second", 4, **high))
    cluster.node_of("second")
    cluster.gang("low", "Pending", "Unschedulable")
    assert cluster.bound("low") == {}


def test_a_reservation_is_waiting_until_its_victim_has_gone(cluster, high):
    run(
        cluster,
        node("n0", 16),
        *(pod(f"v{n}", 4, terminationGracePeriodSeconds=600) for n in range(4)),
    )
    cluster.apply(reservation("r", 4, slot=high, allocateOnce=False))
    assert cluster.reservation("r", "WaitingForRoom")["phase"] == "Waiting"
    (victim,) = eventually(lambda: terminating(cluster))
    cluster.restart_berth()
    cluster.kubectl("delete", "pod", victim, "--grace-period=1")
    cluster.reservation("r")
    assert len(cluster.bound()) == 3


@pytest.mark.parametrize(("scheduler", "starts"), [("default-scheduler", False), ("berth", True)])
def test_a_stream_of_small_pods_starves_a_big_job_only_under_kube_scheduler(
    cluster, scheduler, starts
):
    """Two nodes run eight small pods. Each that ends is followed by another, three times over."""
    cluster.restart_berth(config={"starvation": {"after": "200ms"}})
    peer = start_kube_scheduler(cluster.plane, profile={"schedulerName": "default-scheduler"})
    numbers = itertools.count()

    def add_small():
        name = f"small-{next(numbers):02}"
        cluster.api.create(pod(name, 1, schedulerName=scheduler), cluster.namespace)
        eventually(lambda: condition(cluster.pods()[name], "PodScheduled"))

    try:
        cluster.apply(*small_nodes(2))
        for _ in range(8):
            add_small()
        eventually(lambda: len(cluster.bound()) == 8)
        cluster.apply(*gang("big", 2, schedulerName=scheduler))
        cluster.waits("big-0", "Room is being held" if starts else "Insufficient cpu")
        for _ in range(24):
            if small := cluster.bound("small"):
                cluster.api.call(
                    "DELETE", f"/api/v1/namespaces/{cluster.namespace}/pods/{min(small)}"
                )
                add_small()
        if starts:
            cluster.gang("big", "Scheduled")
        assert len(cluster.bound("big")) == 2 * starts
    finally:
        cluster.plane.processes.stop(peer)
