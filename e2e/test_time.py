"""Bookings, headroom and lending, on the real clock."""

import time
from pathlib import Path

import pytest
import yaml

from berth.api.meta import parse_timestamp, timestamp
from e2e.auditor.reading import condition
from e2e.harness.api import eventually
from e2e.harness.autoscaler import Autoscaler
from e2e.harness.cluster import KubectlError
from tests import builders as make
from tests.builders import GPU

EXAMPLES = Path(__file__).parent.parent / "examples"
BORROW = {"berth.dev/borrow": "true"}


def test_64_gpus_are_booked_used_meanwhile_and_kept_through_a_restart_of_the_gang(cluster):
    cluster.api.create_all([make.node(f"n{n}", room={GPU: 8}) for n in range(8)])
    booking = yaml.safe_load((EXAMPLES / "booking/booking.yaml").read_text())
    start = int(time.time()) + 20
    booking["spec"]["startsAt"] = timestamp(start)
    cluster.apply(booking)
    assert cluster.reservation("training", "NotStarted")["phase"] == "Waiting"
    cluster.kubectl("wait", "--for=condition=Secured", "reservation/training")
    short = yaml.safe_load((EXAMPLES / "booking/short-job.yaml").read_text())
    short["spec"]["activeDeadlineSeconds"] = int(start - time.time()) - 5
    cluster.apply(short)
    eventually(lambda: len(cluster.bound("short")) == 8)
    cluster.apply(make.pod("endless", requests={GPU: 1}))
    cluster.kubectl("apply", "-f", EXAMPLES / "booking/training.yaml")
    cluster.restart_berth()
    cluster.gang("training", "Scheduled")
    first = {name: pod for name, pod in cluster.pods().items() if name.startswith("training")}
    bound_at = (condition(pod, "PodScheduled")["lastTransitionTime"] for pod in first.values())
    delays = [parse_timestamp(each) - start for each in bound_at]
    assert 0 <= min(delays) <= max(delays) < 10

    # kubectl would wait for names that the StatefulSet has taken again.
    cluster.kubectl("delete", "pod", "--wait=false", *first)
    gone = {pod["metadata"]["uid"] for pod in first.values()}
    eventually(lambda: gone.isdisjoint(p["metadata"]["uid"] for p in cluster.pods().values()))
    eventually(lambda: len(cluster.bound("training")) == 8)
    assert {cluster.taken_by(name) for name in first} == {"training"}
    assert "endless" not in cluster.bound()


def test_a_deployment_scales_into_headroom_that_an_autoscaler_refills(cluster):
    autoscaler = Autoscaler(cluster.api, [make.node("added", 4)])
    cluster.apply(*make.small_nodes(3))
    cluster.kubectl("apply", "-f", EXAMPLES / "headroom/web.yaml")

    def warm():
        status = cluster.get("reservations", "web-headroom").get("status", {})
        return status.get("ready"), status.get("desired")

    eventually(lambda: warm() == (2, 2) and cluster.bound())
    for placeholder in cluster.placeholders():
        notes = placeholder["metadata"]["annotations"]
        assert notes["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true"
        assert "karpenter.sh/do-not-disrupt" not in notes
    cluster.kubectl("scale", "deployment/web", "--replicas=3")
    eventually(lambda: len(cluster.bound()) == 3 and warm() == (0, 2))
    eventually(lambda: not autoscaler.scale_up() and warm() == (2, 2))
    assert (len(autoscaler.added), len(cluster.pods())) == (2, 3)


def test_an_owner_gets_lent_room_back_within_the_capped_grace_period(cluster):
    cluster.restart_berth(config={"reservations": {"borrowerGrace": "1s"}})
    cluster.apply(*make.small_nodes(1), make.reservation("r", 4, lend=True, allocateOnce=False))
    cluster.reservation("r")
    slow = {"labels": BORROW, "terminationGracePeriodSeconds": 3600}
    cluster.apply(make.pod("stranger", 1), *(make.pod(f"b{n}", 2, **slow) for n in range(2)))
    eventually(lambda: sorted(cluster.bound()) == ["b0", "b1"])
    cluster.apply(make.pod("owner", 2, labels={"app": "web"}))
    assert cluster.taken_by("owner") == "r"
    (spared,) = cluster.bound("b")
    assert eventually(lambda: cluster.events({"b0": "b1", "b1": "b0"}[spared], "Reclaimed"))
    assert "stranger" not in cluster.bound()


def test_a_borrower_cannot_take_back_its_word(cluster):
    cluster.apply(*make.small_nodes(1), make.reservation("r", 4, lend=True))
    cluster.reservation("r")
    cluster.apply(make.pod("b", 4, labels=BORROW))
    eventually(lambda: cluster.bound("b"))
    cluster.kubectl("annotate", "pod", "b", "other=fine")
    with pytest.raises(KubectlError, match="cannot change"):
        cluster.kubectl("annotate", "pod", "b", "berth.dev/leaves-by-")


def test_a_borrower_that_is_terminating_already_is_hurried(cluster):
    cluster.restart_berth(config={"reservations": {"borrowerGrace": "1s"}})
    cluster.apply(*make.small_nodes(1), make.reservation("r", 4, lend=True))
    cluster.reservation("r")
    cluster.apply(make.pod("b", 4, labels=BORROW, terminationGracePeriodSeconds=3600))
    eventually(lambda: cluster.pods()["b"]["status"]["phase"] == "Running")
    cluster.kubectl("delete", "pod", "b", "--wait=false")
    cluster.apply(make.pod("owner", 4, labels={"app": "web"}))
    assert cluster.taken_by("owner") == "r"


def test_edits_that_would_break_a_promise_are_refused(cluster):
    later = timestamp(time.time() + 3600)
    cluster.apply(*make.small_nodes(1), make.reservation("r", 4, startsAt=later, lend=True))
    eventually(lambda: "securedSince" in cluster.kubectl("get", "reservation", "r", "-o", "json"))
    for spec, why in [('{"ttl": "48h"}', "may be another's"), ('{"lend": false}', "turned off")]:
        with pytest.raises(KubectlError, match=why):
            cluster.kubectl("patch", "reservation", "r", "--type=merge", f'-p={{"spec": {spec}}}')
