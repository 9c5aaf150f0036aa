"""One writer: the Lease, the warm standby, and node pools."""

import signal
import time

from e2e.harness.api import eventually, fetch
from e2e.harness.proxy import Fault
from e2e.harness.replica import LEASES
from tests.builders import gang, node, pod, reservation

QUICK = "--lease-duration=3s"


def pair(cluster, *flags):
    leader = cluster.start_replica(*flags).ready()
    eventually(leader.leads)
    return leader, cluster.start_replica(*flags).ready()


def test_a_rolling_restart_is_quick_and_loses_no_hold(cluster):
    cluster.apply(node("n1", 12), pod("plain", 1), reservation("r", 2, replicas=3))
    cluster.reservation("r")
    cluster.apply(*gang("g", 2, 2), pod("early", 2, labels={"app": "web"}))
    cluster.gang("g", "Scheduled")
    assert cluster.taken_by("early") == "r"
    cluster.apply(pod("stranger", 2))
    leader, standby = pair(cluster)
    eventually(lambda: len(cluster.placeholders()) == 2)
    held = {each["metadata"]["uid"] for each in cluster.placeholders()}
    assert standby.metric("scheduler_cache_size", type="pods") == 1
    assert (standby.leads(), standby.writes()) == (False, [])

    asked_at = time.monotonic()
    assert cluster.stop_replica(leader, signal.SIGTERM) == 0
    eventually(standby.leads)
    assert time.monotonic() - asked_at < 10  # The Lease would have taken 15 s to run out.
    assert {each["metadata"]["uid"] for each in cluster.placeholders()} == held
    cluster.apply(pod("late", 2, labels={"app": "web"}))
    assert cluster.taken_by("late") == "r"
    assert "stranger" not in cluster.bound()


def test_the_lease_is_released_although_the_first_try_conflicts(cluster):
    leader = cluster.start_replica().ready()
    eventually(leader.leads)
    with leader.proxy.fault(f"PUT {LEASES}", status=409) as conflict:
        leader.child.process.send_signal(signal.SIGTERM)
        eventually(lambda: conflict.hits >= 2, interval=0.01)
    assert leader.child.process.wait(30) == 0
    assert cluster.api.call("GET", f"{LEASES}/berth")["spec"]["holderIdentity"] == ""
    cluster.start_replica().ready()


def test_a_winner_decides_nothing_until_its_watches_have_caught_up(cluster):
    cluster.apply(node("n1", 4))
    leader, standby = pair(cluster)
    with leader.proxy.fault("WATCH /api/v1/pods", delays=True):
        cluster.apply(pod("loser", 3))
        with standby.proxy.fault("WATCH /api/v1/pods", delays=True):
            cluster.apply(pod("winner", 3, nodeName="n1"))
            watches = standby.proxy.requests.count("WATCH /api/v1/pods")
            cluster.stop_replica(leader, signal.SIGTERM)
            # It gives up on the watch that is behind, and opens another.
            eventually(lambda: standby.proxy.requests.count("WATCH /api/v1/pods") > watches)
            assert "catching up with pods" in fetch(f"{standby.url}/readyz")[1]
            assert standby.writes() == []
    cluster.waits("loser", "Insufficient cpu")


def test_a_slot_stays_spent_although_the_leader_never_got_to_say_so(cluster):
    cluster.apply(node("n1"), reservation("r", 1))
    cluster.reservation("r")
    leader, _ = pair(cluster)
    with leader.proxy.fault("PUT .*/reservations/", status=503):
        cluster.apply(pod("brief", 1, labels={"app": "web"}))
        assert cluster.taken_by("brief") == "r"
        cluster.kubectl("delete", "pod", "brief")
        cluster.stop_replica(leader, signal.SIGTERM)
    eventually(lambda: cluster.get("reservations", "r")["status"]["phase"] == "Succeeded")


def test_a_frozen_leader_writes_nothing_when_it_thaws(cluster):
    cluster.apply(node("n1", 4))
    leader, standby = pair(cluster, QUICK)
    with leader.frozen():
        cluster.apply(pod("p", 1))
        assert cluster.node_of("p") == "n1"
    assert leader.child.process.wait(30) == 1
    assert "berth: lost the Lease berth-system/berth" in cluster.berth_log()
    assert leader.writes() == []
    assert standby.leads()


def test_a_leader_that_cannot_renew_stops_writing_and_resumes_if_nobody_took_over(cluster):
    cluster.apply(node("n1", 4))
    leader = cluster.start_replica(QUICK).ready()
    with leader.proxy.fault("/binding", status=429, retry_after=1) as turned_away:
        cluster.apply(pod("p", 1))
        eventually(lambda: turned_away.hits)
        leader.proxy.faults.append(cut_off := Fault(LEASES, delays=True))
        leader.complains("cannot renew the Lease")
        eventually(lambda: not leader.leads())
    written = leader.writes()
    eventually(lambda: "may no longer be the leader" in cluster.berth_log())
    assert (leader.writes(), cluster.bound()) == (written, {})
    leader.proxy.faults.remove(cut_off)
    assert cluster.node_of("p") == "n1"


def test_each_berth_keeps_to_its_own_pool(cluster):
    cluster.apply(node("a1", 4, labels={"pool": "a"}), node("b1", 64, labels={"pool": "b"}))
    first = cluster.start_replica("--node-selector=pool=a")
    second = cluster.start_replica("--node-selector=pool=b", "--scheduler-name=b")
    cluster.apply(pod("for-a", 1), pod("for-b", 1, schedulerName="b"))
    cluster.apply(reservation("ra", 2), reservation("rb", 2, slot={"schedulerName": "b"}))
    assert (cluster.node_of("for-a"), cluster.node_of("for-b")) == ("a1", "b1")
    assert [cluster.reservation(name)["nodeName"] for name in ("ra", "rb")] == ["a1", "b1"]
    assert first.leads()
    assert second.leads()
    cluster.apply(pod("large", 100, schedulerName="b"))
    cluster.waits("large", "0/1 nodes")
