"""A pod's room is kept for its replacement."""

import pytest

from tests import builders as make
from tests.movements.scenes import MovingScene, link, workload


def full_node(*nodes, keep="5m", **rest):
    kept = {"berth.dev/reserve-on-delete": keep}
    pods = workload("web", *nodes or ["n0"], cpu=4, annotations=kept, **rest)
    return MovingScene(*make.small_nodes(len(nodes) or 1), *pods, make.pod("rival", 4)).settle()


@pytest.mark.parametrize("gracefully", [True, False])
def test_the_replacement_gets_the_room_and_a_waiting_pod_does_not(gracefully):
    scene = full_node()
    if gracefully:
        scene.terminate("web-0").run(2).restart()
    scene.delete("Pod", "web-0").run(3).add(make.pod("new", 2, owner=link("web"))).run(2)
    assert (scene.taken_by("new"), scene.node_of("rival")) == (scene.holds()[0], None)


def test_a_replacement_from_another_replica_set_that_is_already_pending_counts():
    scene = full_node()
    parent = {"ownerReferences": [link("top", "Deployment") | {"controller": True}]}
    scene.add(workload("top", "n0", kind="Deployment")[0], workload("next")[0])
    for name in ("web", "next"):
        scene.edit("ReplicaSet", name, metadata=parent, spec={"replicas": 0})
    scene.add(make.pod("new", 4, owner=link("next"))).terminate("web-0").run(2)
    assert scene.delete("Pod", "web-0").run(2).bound() == {"new": "n0"}


def test_there_are_never_more_holds_than_missing_replicas():
    scene = full_node("n0", "n1").delete("Pod", "web-0").delete("Pod", "web-1").run(2)
    assert (len(scene.holds()), scene.bound()) == (2, {})
    scene.edit("ReplicaSet", "web", spec={"replicas": 1}).run(2)
    assert (len(scene.holds()), list(scene.bound())) == (1, ["rival"])


@pytest.mark.parametrize(("keep", "seconds"), [("30s", 30), ("100h", 900)])
def test_the_time_is_the_pods_but_capped(keep, seconds):
    scene = full_node(keep=keep).delete("Pod", "web-0").run(2)
    assert not scene.settle(seconds - 2).bound()
    assert scene.settle(4).bound() == {"rival": "n0"}


def test_a_bad_duration_is_reported_and_holds_nothing():
    scene = full_node(keep="soon").delete("Pod", "web-0").run(1)
    assert (scene.bound(), scene.notices[0].reason) == ({"rival": "n0"}, "InvalidAnnotation")


def test_a_label_in_another_namespace_does_not_count_as_the_workloads_hold():
    foreign = make.reservation("r", 100, namespace="other")
    foreign["metadata"]["labels"] = {"berth.dev/replacement-for": "web"}
    assert not full_node().delete("Pod", "web-0").add(foreign).run(3).bound()
