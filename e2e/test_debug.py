"""`--debug-listen`."""

import json

import pytest

from berth.sandbox.processes import free_ports
from e2e.harness.api import Api, ApiError, eventually
from tests.builders import node, pod, reservation


@pytest.fixture
def debug(cluster):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    cluster.restart_berth(f"--debug-listen={address}")
    return Api(f"http://{address}")


def test_a_nodes_ledger_and_its_reservations(cluster, debug):
    cluster.apply(node("n1", 8), reservation("r", 4, allocateOnce=False))
    cluster.reservation("r")
    cluster.apply(pod("p", 1, labels={"app": "web"}))
    cluster.node_of("p")
    ledger = debug.call("GET", "/nodes/n1")
    assert [ledger[part]["cpu"] for part in ("requested", "held", "free")] == ["1", "3", "4"]
    (slot,) = debug.call("GET", "/nodes/n1/reservations")["items"]
    assert slot["consumers"] == [f"{cluster.namespace}/p"]
    with pytest.raises(ApiError, match=r"404.*no node n9"):
        debug.call("GET", "/nodes/n9")


def test_the_score_table_and_the_filter_log_are_switched_while_running(cluster, debug):
    def logged(event):
        lines = map(json.loads, cluster.berth_log().splitlines())
        return [line for line in lines if line["event"] == event]

    cluster.apply(node("tiny", 1), node("small", 4), node("middle", 8), node("large", 64))
    cluster.apply(reservation("r", 1, allocatePolicy="Restricted", slot={"nodeName": "tiny"}))
    cluster.reservation("r")
    debug.call("PUT", "/flags/scores", 2)
    assert debug.call("PUT", "/flags/filters", True) == {"scores": 2, "filters": True}
    cluster.apply(pod("p", 2, labels={"app": "web"}))
    (table,) = eventually(lambda: logged("scores"))
    assert [row["node"] for row in table["top"]] == ["large", "middle"]
    by_node, by_slot = logged("rejected")
    assert (by_node["plugin"], by_node["nodes"]) == ("NodeResourcesFit", ["tiny"])
    assert by_slot["reservations"] == [f"{cluster.namespace}/r on tiny"]

    with pytest.raises(ApiError, match="400"):
        debug.call("PUT", "/flags/scores", "many")
    debug.call("PUT", "/flags/scores", 0)
    cluster.apply(pod("quiet", 2))
    cluster.node_of("quiet")
    assert len(logged("scores")) == 1
