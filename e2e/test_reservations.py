"""Reservations, through kubectl and the real process."""

import pytest

from e2e.harness.api import eventually
from e2e.harness.cluster import KubectlError
from tests.builders import HOST, deployment, node, pod, reservation

WEB = {"app": "web"}


@pytest.mark.portable
def test_a_reserved_port_is_closed_to_strangers_and_open_to_its_owner(cluster):
    cluster.apply(reservation("r", "100m", slot={"port": 31999}))
    cluster.kubectl("wait", "--for=condition=Ready", "reservation/r")
    there = cluster.reservation("r")["nodeName"]
    cluster.apply(pod("stranger", port=31999, nodeSelector={HOST: there}))
    cluster.waits("stranger", "free ports")
    cluster.apply(pod("owner", "100m", labels=WEB, port=31999))
    assert (cluster.taken_by("owner"), cluster.node_of("owner")) == ("r", there)
    assert cluster.reservation("r", "Succeeded")["currentOwners"][0]["name"] == "owner"


@pytest.mark.portable
def test_it_expires(cluster):
    cluster.apply(reservation("r", "10m", ttl="1s"))
    assert cluster.reservation("r", "Expired")["phase"] == "Failed"
    assert eventually(lambda: cluster.events("r", "Expired"))


def test_the_owner_starts_on_a_flooded_cluster(cluster):
    cluster.apply(node("n1", 8), node("n2", 8), reservation("r", 6))
    there = cluster.reservation("r")["nodeName"]
    assert cluster.kubectl("get", "rsv", "--no-headers").split()[:4] == [
        "r",
        "Available",
        "True",
        there,
    ]
    cluster.apply(deployment("flood", 20, 1))
    cluster.kubectl("wait", "--for=jsonpath={.status.readyReplicas}=10", "deployment/flood")
    cluster.apply(pod("owner", 4, labels=WEB))
    assert cluster.taken_by("owner") == "r"
    cluster.kubectl("wait", "--for=jsonpath={.status.readyReplicas}=12", "deployment/flood")


def test_a_pending_one_says_why_and_is_placed_when_room_frees(cluster):
    cluster.apply(node("n1", 4), pod("hog", 2))
    cluster.node_of("hog")
    cluster.apply(reservation("r", 4))
    assert cluster.reservation("r", "Unschedulable")["phase"] == "Pending"
    assert (
        "Insufficient cpu" in eventually(lambda: cluster.events("r", "FailedScheduling"))[0]["note"]
    )
    cluster.kubectl("delete", "pod", "hog")
    assert cluster.reservation("r")["allocatable"] == {"cpu": "4"}


def test_it_survives_a_kill_with_its_consumers(cluster):
    cluster.apply(node("n1", 4), reservation("r", 4, allocateOnce=False))
    cluster.reservation("r")
    cluster.apply(pod("first", 3, labels=WEB))
    assert cluster.taken_by("first") == "r"
    cluster.stop_berth()
    cluster.apply(
        pod("a-stranger", 1), pod("b-large", 2, labels=WEB), pod("c-small", 1, labels=WEB)
    )
    cluster.start_berth()
    assert cluster.taken_by("c-small") == "r"
    cluster.waits("a-stranger", "Insufficient cpu")
    cluster.waits("b-large", "Insufficient cpu")


def test_deleting_it_frees_the_room_even_while_berth_is_down(cluster):
    cluster.apply(node("n1", 4), reservation("r", 4))
    cluster.reservation("r")
    cluster.apply(pod("stranger", 4))
    cluster.waits("stranger", "a Reservation holds it")
    cluster.stop_berth()
    cluster.kubectl("delete", "reservation", "r", "--timeout=10s")
    cluster.start_berth()
    assert cluster.node_of("stranger") == "n1"


def test_the_template_is_fixed_once_placed_but_the_rest_is_not(cluster):
    cluster.apply(node("n1", 4), reservation("r", 8))
    cluster.reservation("r", "Unschedulable")
    cluster.apply(reservation("r", 4))
    cluster.reservation("r")
    for edited in (reservation("r", 2), reservation("r", 4, slot={"nodeSelector": {"a": "b"}})):
        with pytest.raises(KubectlError, match="cannot change once the Reservation is placed"):
            cluster.apply(edited)
    cluster.apply(pod("db", 4, labels={"app": "db"}))
    cluster.waits("db")
    cluster.apply(reservation("r", 4, app="db"))
    assert cluster.taken_by("db") == "r"


def test_a_bad_one_is_refused_at_apply(cluster):
    def owned_by(selector):
        return reservation("r", 1, owners=[{"labelSelector": selector}])

    for manifest, cause in [
        (reservation("r", 1, owners=[]), "spec.owners.*at least 1"),
        (reservation("r", 1, ttl="1d"), "write a duration as in 90s"),
        (reservation("r", memory="4GB"), r"requests.memory.*4GB"),
        (reservation("r", -1), r"requests.cpu"),
        (reservation("r", 1, tll="1h"), "unknown field"),
        (owned_by({"matchLabels": {"a b": "c"}}), "must be a label key"),
        (owned_by({"matchExpressions": [{"key": "a", "operator": "In"}]}), "need values"),
    ]:
        with pytest.raises(KubectlError, match=cause):
            cluster.apply(manifest)
