"""Movements and reserve-on-delete, with the real controller manager replacing pods."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from berth.errors import BerthError
from e2e.auditor.reading import condition
from e2e.harness.api import eventually, fetch
from e2e.harness.peer import start_kube_scheduler
from tests import builders as make
from tests.builders import GPU, deployment, movement, small_nodes

EXAMPLES = Path(__file__).parent.parent / "examples"


def stored(cluster, name="m"):
    return cluster.api.call("GET", f"/apis/berth.dev/v1alpha1/movements/{name}")


def ended(cluster, phase="Succeeded", name="m"):
    status = eventually(lambda: "endedAt" in (s := stored(cluster, name).get("status", {})) and s)
    assert status["phase"] == phase, status
    return status


def start(cluster, count, *workloads):
    """Return the pods' names once that many are Ready."""
    cluster.apply(*workloads)
    eventually(lambda: len(ready(cluster)) == count)
    return sorted(ready(cluster))


def ready(cluster):
    pods = cluster.pods().items()
    return [
        n
        for n, p in pods
        if condition(p, "Ready").get("status") == "True"
        and "deletionTimestamp" not in p["metadata"]
    ]


def test_pods_of_each_kind_of_controller_land_although_berth_is_killed(cluster):
    cluster.apply(make.node("n0"))
    db = deployment("db", 1, 1, terminationGracePeriodSeconds=1) | {"kind": "StatefulSet"}
    job = make.job("job", 1, 1)
    job["spec"]["podFailurePolicy"] = {
        "rules": [
            {
                "action": "Ignore",
                "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
            }
        ]
    }
    names = start(cluster, 4, deployment("web", 2, 1), db, job)
    cluster.apply(make.node("n1"), make.node("n2"))
    wanted = list(zip(names, ("n1", "n1", "n1", "n2"), strict=True))
    cluster.apply(movement("m", *wanted, namespace=cluster.namespace, maxParallel=2))
    eventually(lambda: "Evicted" in json.dumps(stored(cluster).get("status")), interval=0.01)
    cluster.restart_berth()
    moves = ended(cluster)["moves"]
    assert {move["state"] for move in moves} == {"Landed"}
    assert {m["replacement"]["name"]: m["to"] for m in moves} == cluster.bound()
    assert sorted(cluster.bound().values()) == ["n1", "n1", "n1", "n2"]
    assert "4/4" in cluster.kubectl("get", "movements")


def test_a_drain_under_a_budget_of_one_keeps_all_but_one_replica_up(cluster):
    cluster.apply(make.node("node-1"))
    start(cluster, 3, deployment("web", 3, 1), make.budget("web", {"app": "web"}, maxUnavailable=1))
    cluster.apply(make.node("node-2"))
    cluster.kubectl("apply", "-f", EXAMPLES / "movement/drain.yaml")

    def is_over():
        if len(ready(cluster)) < 2:
            raise RuntimeError("two replicas are down at once")
        return "endedAt" in stored(cluster, "drain-node-1").get("status", {})

    eventually(is_over, interval=0.01)
    ended(cluster, name="drain-node-1")
    assert list(cluster.bound().values()) == ["node-2"] * 3
    assert "SchedulingDisabled" in cluster.kubectl("get", "node", "node-1")


def test_a_budget_of_zero_moves_nothing_says_why_and_the_cordon_is_undone(cluster):
    cluster.apply(make.node("n0"))
    before = start(
        cluster, 1, deployment("web", 1, 1), make.budget("web", {"app": "web"}, maxUnavailable=0)
    )
    cluster.apply(make.node("n1"), movement(drain={"nodes": ["n0"]}, ttl="3s"))
    (move,) = ended(cluster, "Failed")["moves"]
    assert (move["state"], ready(cluster)) == ("Blocked", before)
    assert "PodDisruptionBudget web" in move["message"]
    eventually(lambda: "SchedulingDisabled" not in cluster.kubectl("get", "nodes"))


@pytest.mark.parametrize(("budgets", "cause"), [("a", "violate"), ("ab", "more than one")])
def test_an_eviction_that_a_budget_refuses_leaves_berth_ready(cluster, budgets, cause):
    cluster.apply(make.node("n0"))
    (name,) = start(cluster, 1, deployment("web", 1, 1))
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    cluster.patch("pod", name, unready, "--subresource=status")
    cluster.apply(*(make.budget(each, {"app": "web"}, minAvailable=1) for each in budgets))
    cluster.apply(make.node("n1"), movement(drain={"nodes": ["n0"]}))
    eventually(lambda: cause in json.dumps(stored(cluster).get("status")))
    assert fetch(f"{cluster.berth_url}/readyz") == (200, "ok\n")
    cluster.kubectl("delete", "movement", "m")


def test_two_moves_make_room_for_four_gpus_that_kube_scheduler_does_not_get(cluster):
    sizes, count = {"n0": (4, 2, 1), "n1": (4, 2), "n2": (4, 2, 1)}, 0
    for name, gpus in sizes.items():  # The last node to come is the only one that is open.
        cluster.apply(make.node(name, room={GPU: 8}))
        count += len(gpus)
        start(cluster, count, *(deployment(f"{name}-{n}", 1, requests={GPU: n}) for n in gpus))
        cluster.kubectl("cordon", name)
    cluster.kubectl("uncordon", *sizes)
    peer = start_kube_scheduler(cluster.plane, profile={"schedulerName": "default-scheduler"})
    try:
        cluster.apply(make.pod("rival", requests={GPU: 3}, schedulerName="default-scheduler"))
        cluster.apply(make.pod("big", requests={GPU: 4}))
        cluster.waits("rival")
        cluster.apply(
            movement(makeRoomFor={"kind": "Pod", "namespace": cluster.namespace, "name": "big"})
        )
        assert [move["state"] for move in ended(cluster)["moves"]] == ["Landed"] * 2
        assert cluster.node_of("big")
        assert "rival" not in cluster.bound()
    finally:
        cluster.plane.processes.stop(peer)


def test_a_rolling_update_on_a_full_node_keeps_its_room(cluster):
    cluster.apply(*small_nodes(1))
    cluster.kubectl("apply", "-f", EXAMPLES / "movement/reserve-on-delete.yaml")
    (old,) = eventually(lambda: ready(cluster))
    cluster.apply(make.pod("rival", 4))
    cluster.waits("rival")
    cluster.kubectl("rollout", "restart", "deployment/api")
    (new,) = eventually(lambda: set(cluster.bound()) - {old})
    assert cluster.taken_by(new).startswith(old)
    cluster.kubectl("scale", "deployment/api", "--replicas=0")
    assert cluster.node_of("rival")


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ({}, "exactly one of"),
        ({"drain": {}}, "nodes"),
        ({"drain": {"nodes": ["n0"]}, "ttl": "soon"}, "write a duration"),
    ],
)
def test_kubectl_refuses_a_bad_movement(plane, spec, fault):
    with pytest.raises(BerthError, match=fault):
        plane.kubectl("create", "-f", "-", stdin=json.dumps(movement(**spec)))


def test_defrag_frees_a_node_and_a_second_run_moves_nothing(cluster):
    def defrag(*flags):
        command = [
            sys.executable,
            "-m",
            "berth",
            "defrag",
            f"--kubeconfig={cluster.plane.kubeconfig}",
        ]
        return subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout

    cluster.apply(*small_nodes(3))
    start(cluster, 3, deployment("web", 3, 2))
    assert "1 move would free 1 node" in defrag()
    assert not cluster.api.items("/apis/berth.dev/v1alpha1/movements")
    ended(cluster, name=json.loads(defrag("--apply", "-o", "json"))["metadata"]["name"])
    assert len(set(cluster.bound().values())) == 2
    assert defrag() == "No node can be freed.\n"
