"""`berth run` as a process: probes, signals, the Lease, and what it says when it cannot start."""

import os
import signal
import subprocess
import sys

import pytest
import urllib3

from berth.sandbox.control_plane import DEPLOY
from e2e.harness.api import eventually
from tests.builders import node, pod, reservation

LEASE = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth"


def fetch(url):
    response = urllib3.request("GET", url)
    return response.status, response.data.decode()


def test_probes_and_metrics(cluster):
    cluster.apply(node("n1", 1), pod("fits", 1), pod("waits", 2))
    cluster.waits("waits")
    assert fetch(f"{cluster.berth_url}/livez") == (200, "ok\n")

    def counted():
        metrics = fetch(f"{cluster.berth_url}/metrics")[1]
        assert (
            'scheduler_schedule_attempts_total{profile="berth",result="scheduled"} 1.0' in metrics
        )
        return 'scheduler_pending_pods{queue="unschedulable"} 1.0' in metrics

    eventually(counted)


def test_only_the_leader_schedules_and_it_hands_over_on_sigterm(cluster):
    cluster.stop_berth()
    cluster.start_berth("--sole-scheduler")
    standby, standby_url = cluster.plane.start_berth("--sole-scheduler")
    holder = cluster.api.call("GET", LEASE)["spec"]["holderIdentity"]
    cluster.apply(node("n1"), pod("first"))
    cluster.node_of("first")
    assert 'result="scheduled"} 0.0' in fetch(f"{standby_url}/metrics")[1]

    assert cluster.stop_berth(signal.SIGTERM) == 0
    cluster.berth = standby
    assert cluster.api.call("GET", LEASE)["spec"].get("holderIdentity") != holder
    cluster.apply(pod("second"))
    assert cluster.node_of("second") == "n1"


def test_a_leader_whose_lease_is_taken_stops(cluster):
    cluster.stop_berth()
    cluster.kubectl("delete", "lease", "--all", "-n", "berth-system")
    cluster.start_berth("--sole-scheduler")
    cluster.patch("lease", "berth", {"spec": {"holderIdentity": "usurper"}}, "-n", "berth-system")
    assert cluster.berth.process.wait(30) == 1
    assert "berth: lost the Lease berth-system/berth" in cluster.berth_log()
    cluster.stop_berth()
    cluster.kubectl("delete", "lease", "--all", "-n", "berth-system")
    cluster.start_berth()


def test_it_serves_each_name_that_it_is_given(cluster):
    cluster.stop_berth()
    cluster.start_berth("--no-leader-elect", "--scheduler-name=berth", "--scheduler-name=second")
    cluster.apply(
        node("n1"), pod("theirs", schedulerName="third"), pod("ours", schedulerName="second")
    )
    assert cluster.node_of("ours") == "n1"
    assert "nodeName" not in cluster.pods()["theirs"]["spec"]


def test_it_recovers_from_an_api_server_restart(cluster):
    cluster.apply(node("n1", 2), pod("old", 2))
    cluster.node_of("old")
    cluster.berth.process.send_signal(signal.SIGSTOP)
    cluster.kubectl("delete", "pod", "old")
    with cluster.unrecorded():
        cluster.plane.processes.stop(cluster.plane.api_server)
        cluster.berth.process.send_signal(signal.SIGCONT)
        eventually(lambda: "cannot watch" in fetch(f"{cluster.berth_url}/readyz")[1])
        cluster.plane.api_server = cluster.plane.start_api_server()
    cluster.apply(pod("new", 2))
    assert cluster.node_of("new") == "n1"
    eventually(lambda: fetch(f"{cluster.berth_url}/readyz")[0] == 200)


def test_without_the_crd_it_schedules_pods_and_says_what_is_missing(cluster):
    cluster.expects_tracebacks = True  # kopf logs one when its watch fails.
    with cluster.unrecorded():
        cluster.kubectl("delete", "crd", "reservations.berth.dev")
        try:
            eventually(lambda: "kopf stopped" in cluster.berth_log())
            cluster.apply(node("n1"), pod("while-running"))
            assert cluster.node_of("while-running") == "n1"
            assert cluster.stop_berth(signal.SIGTERM) == 0
            cluster.berth, url = cluster.plane.start_berth("--no-leader-elect", wait=False)
            cluster.apply(pod("p"))
            assert cluster.node_of("p") == "n1"
            assert "the Reservation CRD is missing" in fetch(f"{url}/readyz")[1]
        finally:
            cluster.kubectl("apply", "--server-side", "-k", DEPLOY / "crds")
            cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cluster.apply(reservation("r", 1))
    assert cluster.reservation("r")["nodeName"] == "n1"


def test_an_object_nested_past_all_reason_stops_nothing(cluster):
    deep = "end"
    for _ in range(300):
        deep = {"a": deep}
    odd = reservation("odd", 1, slot={"securityContext": deep})
    cluster.apply(node("n1"))
    cluster.api.create(odd, cluster.namespace)
    assert cluster.reservation("odd")["nodeName"] == "n1"
    cluster.restart_berth()
    cluster.apply(pod("p", 1, labels={"app": "web"}))
    assert cluster.taken_by("p") == "odd"


def berth(*arguments):
    env = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}
    command = [sys.executable, "-m", "berth", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "pass --kubeconfig or set KUBECONFIG"),
        (["--kubeconfig={tmp}/missing"], "cannot load credentials"),
        (["--kubeconfig={tmp}/garbage"], "cannot load credentials"),
        (["--kubeconfig={good}", "--context=nope"], "nope"),
        (["--kubeconfig={bad_token}"], "Unauthorized"),
        (["--kubeconfig={good}", "--config={tmp}/missing"], "cannot read the config"),
        (["--kubeconfig={good}", "--listen={taken}"], "change --listen"),
    ],
)
def test_a_failure_to_start_is_one_line(plane, tmp_path, arguments, cause):
    (tmp_path / "garbage").write_text("just text")
    values = {
        "tmp": tmp_path,
        "good": plane.berth_kubeconfig,
        "bad_token": plane.write_kubeconfig("nobody", "wrong"),
        "taken": plane.url.removeprefix("https://"),
    }
    done = berth("run", *(each.format(**values) for each in arguments))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr
    assert cause in done.stderr


def test_a_bad_flag_is_a_usage_error():
    assert berth("run", "--listen=8080").returncode == 2
