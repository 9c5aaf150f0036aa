"""Reservations, through kubectl and the real process."""

import json

import pytest

from e2e.harness.api import eventually
from e2e.harness.cluster import KubectlError
from tests.builders import (
    HOST,
    deployment,
    limit_range,
    node,
    pod,
    quota,
    reservation,
    taint,
    template,
)
from tests.reservations.scenes import asking, labelled, naming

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
    cluster.waits("stranger", "it is reserved")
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
    with pytest.raises(KubectlError, match="topology cannot change"):
        cluster.apply(reservation("r", 4, topology={"required": [HOST]}))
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
        (reservation("r", 1, owners=[{}]), "an owner needs"),
        (reservation("r", 1, owners=[{"object": {"kind": "Job"}}]), "use controller"),
        (reservation("r", 1, replicas=5001), "less than or equal to 5000"),
        (reservation("r", 1, expires="tomorrow"), "spec.expires"),
        (reservation("r", 1, allocatePolicy="Tight"), "supported values"),
        (reservation("r", 1, restrictedResources=["cpu"]), "needs allocatePolicy: Restricted"),
        (
            reservation("r", 1, preAllocationPolicy={"mode": "Cluster"}),
            "list those pods in spec.owners",
        ),
        (reservation("r", 1, slot={"priority": 9}), "use priorityClassName"),
        (reservation("r", 1, slot={"priorityClassName": "system-node-critical"}), "own pods"),
        (owned_by({"matchLabels": {"a b": "c"}}), "must be a label key"),
        (owned_by({"matchExpressions": [{"key": "a", "operator": "In"}]}), "need values"),
    ]:
        with pytest.raises(KubectlError, match=cause):
            cluster.apply(manifest)


def held_on(status):
    return sorted(slot["nodeName"] for slot in status["slots"] if slot["state"] == "Held")


@pytest.mark.portable
def test_a_deployment_fills_its_slots_and_kubectl_scales_them(cluster):
    owners = [{"controller": {"kind": "Deployment", "name": "web"}}]
    cluster.apply(
        reservation(
            "r", "50m", replicas=2, owners=owners, allocateOnce=False, allocatePolicy="Restricted"
        )
    )
    cluster.reservation("r")
    cluster.apply(deployment("web", 2, "50m"))
    cluster.kubectl("wait", "--for=jsonpath={.status.ownerCount}=2", "reservation/r")
    in_use = cluster.reservation("r")["slots"]
    cluster.kubectl("scale", "reservation/r", "--replicas=5")
    assert cluster.reservation("r")["allocatable"] == {"cpu": "250m"}
    cluster.kubectl("scale", "reservation/r", "--replicas=2")
    assert cluster.reservation("r")["slots"] == in_use


@pytest.mark.portable
def test_pods_choose_by_annotation_and_say_why_they_missed(cluster):
    gold = labelled(reservation("gold", "50m", taints=[taint("vip")]), {"tier": "gold"})
    cluster.apply(gold, reservation("plain", "50m", unschedulable=True))
    cluster.kubectl("wait", "--for=condition=Ready", "reservations", "--all")
    wants_gold = {"reservationSelector": {"tier": "gold"}}
    cluster.apply(
        pod("missed", "50m", labels=WEB),
        pod("intolerant", "50m", labels=WEB, **asking(**wants_gold)),
        pod("garbled", "50m", annotations={"berth.dev/reservation-affinity": "{"}),
    )
    assert cluster.taken_by("missed") is None
    assert (
        "untolerated taint"
        in eventually(lambda: cluster.events("missed", "MissedReservation"))[0]["note"]
    )
    assert cluster.waits("intolerant", "untolerated taint")["reason"] == "WaitingForReservation"
    assert eventually(lambda: cluster.events("intolerant", "FailedScheduling-Reservation"))
    assert cluster.waits("garbled", "Invalid JSON")["reason"] == "InvalidAnnotation"
    cluster.apply(
        pod("vip", "50m", labels=WEB, **asking(**wants_gold, tolerations=[{"key": "vip"}])),
        pod("named", "50m", labels=WEB, **naming("plain")),
    )
    assert (cluster.taken_by("vip"), cluster.taken_by("named")) == ("gold", "plain")


@pytest.mark.portable
def test_quota_and_limit_ranges_apply(cluster):
    rule = quota({"requests.cpu": "100m"})
    cluster.apply(
        {key: rule[key] for key in rule.keys() - {"status"}},
        limit_range(defaultRequest={"cpu": "40m"}),
    )
    cluster.kubectl("wait", "--for=jsonpath={.status.used}", "resourcequota/q")
    cluster.apply(reservation("r", replicas=3))
    assert cluster.reservation("r", "QuotaExceeded")["phase"] == "Pending"
    cluster.patch("resourcequota", "q", {"spec": {"hard": {"requests.cpu": "120m"}}})
    assert cluster.reservation("r")["allocatable"] == {"cpu": "120m"}


def test_a_cron_jobs_pod_is_an_owner(cluster):
    job = {"spec": {"template": template(1, restartPolicy="Never")}}
    spec = {"schedule": "@yearly", "suspend": True, "jobTemplate": job}
    cron = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "nightly"},
        "spec": spec,
    }
    owners = [{"controller": {"kind": "CronJob", "name": "nightly"}}]
    cluster.apply(node("n1"), cron, reservation("r", 1, owners=owners))
    cluster.reservation("r")
    cluster.kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    assert cluster.reservation("r", "Succeeded")["currentOwners"][0]["name"].startswith("tonight")
    with pytest.raises(KubectlError, match="has ended"):
        cluster.kubectl("scale", "reservation/r", "--replicas=2")


def test_a_pod_of_another_namespace_uses_it_only_by_asking(cluster):
    owners = [{"object": {"namespace": cluster.namespace}}]
    cluster.apply(node("n1", 4))
    cluster.api.create(reservation("shared", 4, owners=owners), "default")
    cluster.kubectl("wait", "--for=condition=Ready", "reservation/shared", "-n", "default")
    cluster.apply(pod("silent", 4))
    cluster.waits("silent", "it is reserved")
    cluster.kubectl("annotate", "pod", "silent", "berth.dev/reservation=default/shared")
    assert cluster.taken_by("silent") == "shared"


def test_many_owners_at_once_spend_each_slot_once(cluster):
    cluster.apply(*(node(f"n{n}", 4, labels={"rack": f"r{n // 4}"}) for n in range(6)))
    cluster.apply(reservation("r", 1, replicas=12, topology={"required": ["rack"]}))
    assert set(held_on(cluster.reservation("r"))) <= {"n0", "n1", "n2", "n3"}
    cluster.api.create_all(
        (pod(f"p{n}", 1, labels=WEB, **naming("r")) for n in range(30)), cluster.namespace
    )
    assert cluster.reservation("r", "Succeeded")["ownerCount"] == 12


def test_slots_leave_a_cordoned_or_deleted_node(cluster):
    cluster.restart_berth(config={"reservations": {"moveAfter": "200ms"}})
    cluster.apply(node("n1", 4), node("n2", 4), reservation("r", 4, replicas=2))
    cluster.reservation("r")
    cluster.kubectl("cordon", "n1")
    assert held_on(cluster.reservation("r", "NodeUnusable")) == ["n1", "n2"]
    cluster.kubectl("delete", "node", "n2")
    assert cluster.reservation("r", "SlotLost")["phase"] == "Available"
    cluster.apply(node("n3", 4), node("n4", 4))
    assert held_on(cluster.reservation("r")) == ["n3", "n4"]


def test_pre_allocation_inherits_a_running_pods_room(cluster):
    cluster.apply(node("n1", 4), pod("old", 4, labels=WEB))
    cluster.node_of("old")
    cluster.apply(
        reservation("r", 4, preAllocation=True, allocatePolicy="Restricted"), pod("stranger", 4)
    )
    assert cluster.reservation("r")["allocated"] == {"cpu": "4"}
    cluster.restart_berth()
    cluster.kubectl("delete", "pod", "old")
    cluster.waits("stranger", "it is reserved")
    cluster.apply(pod("new", 4, labels=WEB))
    assert cluster.taken_by("new") == "r"


def test_the_books_stay_right(cluster, refuse_binds):
    slot = reservation("r", 2, allocateOnce=False, slot={"port": 80})
    cluster.apply(node("n1", 4), slot)
    cluster.reservation("r")
    uid = cluster.get("reservations", "r")["metadata"]["uid"]

    def consumers(count):
        cluster.kubectl("wait", f"--for=jsonpath={{.status.ownerCount}}={count}", "reservation/r")

    claim = json.dumps({"namespace": cluster.namespace, "name": "r", "uid": uid, "slot": 0})
    cluster.apply(
        pod("forger", 2, nodeName="n1", annotations={"berth.dev/reservation-allocated": claim})
    )
    with refuse_binds("cursed"):
        cluster.apply(pod("cursed", 2, labels=WEB))
        cluster.waits("cursed", "not today")
        cluster.kubectl("delete", "pod", "cursed")
    cluster.apply(pod("first", 2, labels=WEB))
    consumers(1)

    cluster.stop_berth()
    cluster.kubectl("delete", "pod", "first")
    cluster.start_berth()
    consumers(0)

    cluster.apply(pod("second", 1, labels=WEB, port=80))
    consumers(1)
    cluster.kubectl("delete", "reservation", "r")
    cluster.apply(pod("porter", port=80), reservation("r", 1))
    cluster.waits("porter", "free ports")
    assert cluster.reservation("r")["ownerCount"] == 0


def test_an_owner_for_another_scheduler_raises_warnings(cluster):
    cluster.apply(node("n1"), reservation("r", 1))
    cluster.reservation("r")
    cluster.apply(pod("p", 1, labels=WEB, schedulerName="default-scheduler"))
    for name in ("p", "r"):
        assert eventually(lambda name=name: cluster.events(name, "WrongScheduler"))


def test_ended_ones_are_deleted_if_the_config_says_so(cluster):
    cluster.apply(reservation("r", 1, expires="2020-01-01T00:00:00Z"))
    assert cluster.reservation("r", "Expired")["endedAt"]
    cluster.restart_berth(config={"reservations": {"deleteEndedAfter": "1s"}})
    cluster.kubectl("wait", "--for=delete", "reservation/r")
