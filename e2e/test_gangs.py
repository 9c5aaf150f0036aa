"""Gangs, through kubectl and the real process. A node has 4 CPUs, and a member asks for 4."""

import pytest
import yaml

from berth.sandbox.control_plane import DEPLOY
from e2e.auditor.reading import condition
from e2e.harness.api import eventually
from e2e.harness.cluster import KubectlError
from tests.builders import (
    HOST,
    ZONE,
    apart,
    deployment,
    gang,
    job,
    member_of,
    members,
    node,
    pod,
    pod_group,
    racks,
    reservation,
    small_nodes,
)


@pytest.mark.portable
def test_a_gang_waits_until_it_is_complete_and_fits_as_a_whole(cluster):
    cluster.apply(
        *gang("g", 2, "10m", least=3),
        *gang("huge", 1, "10m", least=2),
        *members("huge", 1, 9999, first=1),
    )
    assert cluster.waits("g-0", "fewer than 3")["reason"] == "WaitingForMembers"
    assert "2 of 3 members" in cluster.kubectl("get", "gang", "g", "-o=wide")
    for name in ("huge-0", "huge-1"):
        assert cluster.waits(name, "Insufficient cpu")["reason"] == "Unschedulable"
    assert (
        "Only 1 of the 2"
        in cluster.gang("huge", "Pending", "Unschedulable")["conditions"][0]["message"]
    )
    cluster.apply(*members("g", 1, "10m", first=2))
    cluster.kubectl("wait", "--for=condition=Scheduled", "gang/g")
    assert sorted(cluster.bound()) == ["g-0", "g-1", "g-2"]
    assert eventually(lambda: cluster.events("g", "Scheduled"))


def test_interleaved_gangs_take_turns(cluster):
    cluster.apply(
        *small_nodes(4),
        *(each for pair in zip(gang("a", 3), gang("b", 3), strict=True) for each in pair),
    )
    cluster.gang("a", "Scheduled")
    cluster.gang("b", "Pending", "Unschedulable")
    for number in range(3):
        cluster.finish(f"a-{number}")
    cluster.gang("a", "Finished")
    cluster.gang("b", "Scheduled")


def test_the_timeout_is_final(cluster):
    cluster.apply(*gang("g", 2, group={"scheduleTimeoutSeconds": 1}))
    cluster.gang("g", "Timeout")
    cluster.apply(*small_nodes(2))
    cluster.restart_berth()
    assert cluster.waits("g-0", "timed out")["reason"] == "GangTimeout"
    with pytest.raises(KubectlError, match="minMember"):
        cluster.apply(pod_group("none", 0))


def test_a_gang_takes_its_reservation_in_the_tightest_rack(cluster):
    in_one_rack = {"required": ["rack"]}
    cluster.apply(*racks(a1=2, a2=4, a3=8), reservation("r", 4, replicas=3, topology=in_one_rack))
    cluster.reservation("r")
    cluster.apply(*gang("g", 3, labels={"app": "web"}, group={"topology": in_one_rack}))
    cluster.reservation("r", "Succeeded")
    assert {name[:2] for name in cluster.bound().values()} == {"a2"}


def test_a_bind_that_fails_is_finished_elsewhere(cluster, refuse_binds):
    cluster.apply(node("bad", 64), *small_nodes(2))
    with refuse_binds("g-", on="bad"):
        cluster.apply(*gang("g", 2, labels={"app": "g"}, affinity=apart(HOST, app="g")))
        cluster.gang("g", "Scheduled")
    assert sorted(cluster.bound().values()) == ["n0", "n1"]
    assert not any(
        each["metadata"]["annotations"].keys()
        - {"kubectl.kubernetes.io/last-applied-configuration"}
        for each in cluster.pods().values()
    )


def test_a_gang_that_cannot_be_finished_is_undone_by_the_next_leader(cluster, refuse_binds):
    cluster.apply(*small_nodes(4), pod_group("g", 4))
    with refuse_binds("cursed"):
        cluster.apply(
            deployment("fine", 3, 4, labels=member_of("g")),
            deployment("cursed", 1, 4, labels=member_of("g")),
        )
        first = eventually(lambda: len(cluster.bound()) == 3 and cluster.bound())
        cluster.gang("g", "Binding")
        cluster.restart_berth(config={"gangs": {"repairWithin": "1s"}})
        eventually(lambda: not first.keys() & cluster.pods().keys())
        assert eventually(lambda: cluster.events(next(iter(first)), "GangUndone"))
    cluster.gang("g", "Scheduled")


def test_a_jobs_failed_member_is_replaced_in_its_own_room_after_the_others_succeed(cluster):
    cluster.apply(*small_nodes(3), pod_group("g", 3), job("train", 3, labels=member_of("g")))
    cluster.gang("g", "Scheduled")
    cluster.kubectl("wait", "--for=condition=Ready", "pods", "--all")
    first, second, third = cluster.bound()
    cluster.apply(*(pod(f"stranger-{n}", 4) for n in range(3)))
    cluster.finish(first)
    cluster.finish(second)
    eventually(lambda: len(cluster.bound("stranger")) == 2)
    cluster.finish(third, "Failed")
    eventually(lambda: len(cluster.bound("train")) == 4)
    assert len(cluster.bound("stranger")) == 2


@pytest.fixture
def community_crd(cluster):
    """Installed while Berth runs."""
    crd = DEPLOY / "manifests/coscheduling/crd.yaml"
    with cluster.unrecorded():
        cluster.kubectl("apply", "-f", crd)
        cluster.kubectl("wait", "--for=condition=Established", "-f", crd)
    yield
    with cluster.unrecorded():
        cluster.kubectl("delete", "pods", "--all")
        cluster.kubectl("delete", "-f", crd)


def test_the_communitys_pod_group(cluster, community_crd):
    in_one_zone = {"berth.dev/required-topology": ZONE}
    cluster.apply(*racks(a1=1, b1=2), *gang("g", 2, community=True, annotations=in_one_zone))
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "pg/g")
    assert sorted(cluster.bound().values()) == ["b1-0", "b1-1"]
    cluster.finish("g-0")
    cluster.finish("g-1")
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Finished", "pg/g")
    assert "berth.dev/record" not in cluster.kubectl("get", "pg/g", "-o=yaml")


def test_a_spark_drivers_min_resources_are_held_across_a_kill(cluster, community_crd):
    cluster.apply(
        *small_nodes(2), *gang("spark", 1, 1, community=True, group={"minResources": {"cpu": "12"}})
    )
    assert cluster.waits("spark-0", "Insufficient cpu")["reason"] == "Unschedulable"
    cluster.apply(node("n2", 4))
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "pg/spark")
    cluster.restart_berth()
    cluster.apply(pod("stranger", 1))
    cluster.waits("stranger", "Insufficient cpu")
    cluster.apply(*members("spark", 2, first=1, community=True))
    eventually(lambda: len(cluster.bound("spark")) == 3)
    assert condition(cluster.pods()["stranger"], "PodScheduled")["status"] == "False"


def test_the_overlay_adds_the_crd_and_kuberays_name(cluster):
    overlay = DEPLOY.resolve() / "manifests/coscheduling"
    cluster.kubectl("apply", "-k", overlay, "--dry-run=server", "--namespace=")
    built = {
        each["kind"]: each for each in yaml.safe_load_all(cluster.kubectl("kustomize", overlay))
    }
    arguments = built["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    cluster.restart_berth(*(each for each in arguments if each.startswith("--scheduler-name")))
    cluster.apply(node("n1"), pod("ray", schedulerName="scheduler-plugins-scheduler"), pod("ours"))
    assert cluster.node_of("ray") == cluster.node_of("ours")
    assert built["CustomResourceDefinition"]["spec"]["group"] == "scheduling.x-k8s.io"
