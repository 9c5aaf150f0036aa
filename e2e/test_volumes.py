"""Volumes, with the real controller manager binding them."""

import pytest

from berth.api.storage import SELECTED_NODE
from e2e.harness.api import eventually
from tests import builders as make
from tests import supplies as give
from tests.supplies import mounting, volume, volume_claim


def selected_node(cluster, claim):
    path = f"/api/v1/namespaces/{cluster.namespace}/persistentvolumeclaims/{claim}"
    return cluster.api.call("GET", path)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision(cluster, claim):
    """As an external provisioner does."""
    node = eventually(lambda: selected_node(cluster, claim))
    uid = cluster.kubectl("get", "pvc", claim, "-o", "jsonpath={.metadata.uid}")
    reference = {"namespace": cluster.namespace, "name": claim, "uid": uid}
    cluster.apply(volume(f"{cluster.namespace}-{claim}", on=node, claimRef=reference))
    return node


@pytest.mark.portable
def test_a_pod_whose_claim_is_missing_says_so(cluster):
    cluster.apply(make.pod("p", volumes=mounting("data")))
    assert cluster.waits("p", 'persistentvolumeclaim "data" not found')["reason"] == "Unschedulable"


def test_a_stateful_set_and_an_ephemeral_volume_get_local_volumes(cluster):
    local = give.storage_class(provisioner="kubernetes.io/no-provisioner")
    volumes = [volume(f"{cluster.namespace}-{n}", on=f"n{n}") for n in (1, 2, 3)]
    db = make.deployment("db", 2) | {"kind": "StatefulSet"}
    db["spec"]["volumeClaimTemplates"] = [volume_claim("data")]
    scratch = {
        "name": "s",
        "ephemeral": {"volumeClaimTemplate": {"spec": volume_claim("")["spec"]}},
    }
    cluster.apply(*make.small_nodes(4), local, *volumes, db, make.pod("p", volumes=[scratch]))
    eventually(lambda: sorted(cluster.bound().values()) == ["n1", "n2", "n3"])


def test_provisioning_holds_up_nobody_survives_a_kill_and_can_be_sent_elsewhere(cluster):
    cluster.restart_berth(config={"bindsInFlight": 1})
    cluster.apply(*make.small_nodes(2), give.storage_class(), volume_claim("data"))
    cluster.apply(make.pod("db", 1, volumes=mounting("data")))
    assert cluster.waits("db", '"data"')["reason"] == "WaitingForVolumes"
    cluster.apply(make.pod("plain", 1))
    assert cluster.node_of("plain")
    first = selected_node(cluster, "data")
    cluster.kubectl("annotate", "pvc", "data", f"{SELECTED_NODE}-")
    assert eventually(lambda: selected_node(cluster, "data")) != first
    cluster.restart_berth()
    assert provision(cluster, "data") == cluster.node_of("db") != first


def test_a_gang_waits_for_the_last_volume(cluster):
    members = [make.pod(n, 1, labels=make.member_of("g"), volumes=mounting(n)) for n in "ab"]
    cluster.apply(*make.small_nodes(2), give.storage_class(), *map(volume_claim, "ab"))
    cluster.apply(make.pod_group("g", 2), *members)
    provision(cluster, "a")
    cluster.kubectl("wait", "pvc/a", "--for=jsonpath={.status.phase}=Bound")
    cluster.waits("a", '"b"')
    cluster.gang("g", "Pending", "WaitingForVolumes")
    assert not cluster.bound()
    provision(cluster, "b")
    assert cluster.gang("g", "Scheduled")["bound"] == 2
