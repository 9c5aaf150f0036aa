import json

import pytest

from berth.api.meta import timestamp
from tests import builders as make
from tests.planning.asking import refusal
from tests.scene import Scene


def explained(ask, subject):
    return json.loads(ask.run("explain", subject, "-o", "json").stdout)


def with_objects(ask, *manifests):
    """For kinds that a Scene does not take."""
    snapshot = json.loads(ask.cluster.read_text())
    ask.cluster.write_text(json.dumps(snapshot | {"items": snapshot["items"] + list(manifests)}))
    return ask


def lease(renewed):
    spec = {"holderIdentity": "a", "renewTime": timestamp(renewed), "leaseDurationSeconds": 15}
    metadata = {"name": "berth", "namespace": "berth-system"}
    identity = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    return identity | {"metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("spec", "silence", "cause"),
    [
        ({}, 60, "No live leader"),
        ({}, 1, "Room is not what it lacks"),
        ({"schedulerName": "other"}, 1, "The pod names the scheduler other"),
        ({"schedulingGates": [{"name": "a/b"}]}, 1, "The pod has scheduling gates"),
    ],
)
def test_plain_causes_come_first(ask, spec, silence, cause):
    scene = Scene(make.node("n"), make.pod("p", 1, **spec))
    with_objects(ask.about(scene), lease(scene.now - silence))
    assert explained(ask, "pod/p")["causes"][0].startswith(cause)


def test_a_pod_is_told_its_nearest_misses_who_holds_the_room_and_what_would_help(ask):
    tainted = make.node("tainted", 4, taints=[make.taint("x")])
    scene = Scene(make.node("held", 4), make.reservation("r", 3, ttl="2h"), tainted).settle()
    scene.add(make.node("busy", 4), make.pod("low", "1500m", nodeName="busy", priority=-1))
    said = ask.about(scene.add(make.pod("p", 3))).run("explain", "pod/p").stdout
    for line in (
        "    2  Insufficient cpu",
        "  busy is short of 500m cpu\n  held is short of 2 cpu",
        "default/r holds room that would do: the pod is not an owner; owners are pods labelled "
        "app=web in default; it ends in 2h",
        "Requesting at most 2500m of cpu fits on busy.",
        "1 node would do but for this: node(s) had untolerated taint",
        "Preemption makes room, by evicting default/low.",
        "Adding 1 node like held makes it fit.",
    ):
        assert line in said


def test_an_owner_is_told_why_its_slot_will_not_do(ask):
    scene = Scene(make.node("n", 4), make.reservation("r", 2, allocatePolicy="Restricted")).settle()
    ask.about(scene.add(make.pod("p", 3, labels={"app": "web"})))
    (note,) = explained(ask, "pod/p")["reservations"]
    assert note["whyNot"].startswith("1 slot(s) didn't have enough cpu")


def test_gangs_and_reservations_are_judged_whole(ask):
    units = [*make.gang("g", 4), make.reservation("r", 4, replicas=3), make.pod_group("empty", 2)]
    ask.about(*make.small_nodes(2), *units)
    for subject, summary, remedy in (
        ("podgroup/g", "Only 2 of the 4 members", "Adding 2 nodes like n0 makes it fit."),
        ("pod/g-1", "Only 2 of the 4 members", "Adding 2 nodes like n0 makes it fit."),
        ("reservations/r", "Only 2 of 3 slots", "Adding 1 node like n0 makes it fit."),
    ):
        found = explained(ask, subject)
        assert found["obstacle"]["message"].startswith(summary)
        assert found["remedies"] == [remedy]
    assert "berth.dev/pod-group=empty" in explained(ask, "pg/empty")["causes"][0]


def test_a_job_with_no_pods_says_why(ask):
    paused = make.job("paused", 1)
    paused["spec"]["suspend"] = True
    ask.about(make.node("n"), paused, make.job("big", 1, 4), make.quota({"cpu": "1"}))
    assert "suspended" in explained(ask, "job/paused")["causes"][0]
    assert "exceeded quota q" in explained(ask, "jobs.batch/big")["causes"][0]


def test_what_does_not_wait_or_exist(ask):
    ask.about(make.node("n"), make.pod("p", 1))
    assert ask.run("explain", "po/p").stdout == "Pod default/p is bound to n.\n"
    assert "the dump left them out" in refusal(ask.run("explain", "deploy/p"))
    ask.about(make.node("n"), make.deployment("d", 1))
    assert "no Deployment p in the namespace default" in refusal(ask.run("explain", "deploy/p"))
    assert ask.run("explain", "service/p").exit_code == 2
