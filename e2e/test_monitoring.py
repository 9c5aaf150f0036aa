"""Seen from outside: metrics, the alert rules, and events that fold."""

import re
import shutil
import subprocess
import time

import pytest
import yaml

from berth.api.meta import timestamp
from berth.sandbox.control_plane import DEPLOY
from e2e.harness.api import eventually, fetch
from e2e.harness.replica import metric
from tests.builders import budget, deployment, gang, movement, node, pod, reservation

ALERTS = DEPLOY / "manifests/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]

# For each alert: a series, its values while all is well, and its values when the alert must fire.
SCENES = {
    "BerthDown": ('up{job="berth"}', "1x400", "0x400"),
    "BerthHasNoLeader": ('leader_election_master_status{job="berth"}', "1x400", "0x400"),
    "BerthNotReady": ("berth_ready", "1x400", "0x400"),
    "BerthWatchLags": ('berth_watch_lag_seconds{resource="pods"}', "30x400", "0+60x400"),
    "BerthBindsFail": (
        'scheduler_schedule_attempts_total{job="berth",result="error"}',
        "5x400",
        "0+1x400",
    ),
    "BerthGangStarves": ("berth_gang_longest_wait_seconds", "60x400", "0+60x400"),
    "BerthReservedRoomIdle": ('berth_reserved_idle_resource{resource="cpu"}', "2x400", "8x400"),
    "BerthBookingAtRisk": ("berth_bookings_at_risk", "0x400", "1x400"),
    "BerthMoveBlocked": ('berth_moves{state="Blocked"}', "0x400", "1x400"),
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    def case(alert, series, values, fires):
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
        expected = {"expr": firing, "eval_time": "390m", "exp_samples": [{"value": fires}]}
        reserved = {"series": 'berth_reserved_resource{resource="cpu"}', "values": "8x400"}
        inputs = [{"series": series, "values": values}, reserved]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}

    cases = [
        case(rule["alert"], SCENES[rule["alert"]][0], values, fires)
        for rule in RULES
        for fires, values in enumerate(SCENES[rule["alert"]][1:])
    ]
    (tests := tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases})
    )
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", tests], check=True)


def test_metrics_tell_how_things_stand(cluster):
    cluster.apply(node("n1", 8), reservation("r", 4, allocateOnce=False))
    cluster.reservation("r")
    cluster.apply(pod("owner", 1, labels={"app": "web"}), pod("waits", 6), *gang("g", 2, 8))

    def shows(value, name, **labels):
        eventually(lambda: metric(cluster.berth_url, name, **labels) == value)

    shows(1, "scheduler_schedule_attempts_total", profile="berth", result="scheduled")
    shows(1, "scheduler_scheduling_attempt_duration_seconds_count")
    shows(2, "scheduler_pending_pods", queue="unschedulable")
    shows(1, "berth_reservations", phase="Available")
    shows(4, "berth_reserved_resource", resource="cpu")
    shows(3, "berth_reserved_idle_resource", resource="cpu")
    shows(1, "berth_pod_groups", phase="Pending")
    shows(1, "berth_waiting_gangs")
    cluster.apply(node("n2", 1), deployment("d", 1), budget("d", {"app": "d"}, maxUnavailable=0))
    (guarded,) = eventually(lambda: cluster.bound("d-"))
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{guarded}")
    cluster.apply(movement("m", guarded, namespace=cluster.namespace))
    shows(1, "berth_moves", state="Blocked")
    cluster.apply(reservation("too-large", 100, startsAt=timestamp(time.time())))
    shows(1, "berth_bookings_at_risk")
    assert metric(cluster.berth_url, "rest_client_requests_total", code="201", method="POST") > 0

    served = fetch(f"{cluster.berth_url}/metrics")[1]
    alerted_on = re.findall(r"(?:berth|scheduler|leader)_\w+", " ".join(r["expr"] for r in RULES))
    assert [name for name in alerted_on if f"\n{name}" not in served] == []


def test_a_message_that_keeps_changing_folds_into_a_few_events(cluster):
    cluster.apply(pod("large", 100))
    for count in range(1, 10):
        cluster.api.create(node(f"n{count}"))
        cluster.waits("large", f"0/{count} nodes")
    eventually(lambda: any("series" in e for e in cluster.events("large", "FailedScheduling")))
    assert len(cluster.events("large", "FailedScheduling")) <= 5
