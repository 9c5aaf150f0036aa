"""How soon a scheduler that starts on a large cluster makes its first bind, and in what memory."""

import signal
import time
from itertools import pairwise

from benchmarks.measure import BERTH, PEER, usage_of
from berth.api.meta import parse_timestamp
from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api, ApiError, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from tests import builders as make

_LEASES = "/apis/coordination.k8s.io/v1/namespaces"
_TURNS, _WATCHED_FOR = 2, 5


def print_large_start(scale):
    with ControlPlane(workloads=False) as plane:
        api = fill(plane, int(5000 * scale))
        print("| Scheduler | First bind | Peak MiB | Longest between renewals |")
        print("| --- | --- | --- | --- |")
        for turn, contender in enumerate((PEER, BERTH) * _TURNS):
            first_bind, peak, gap = start(plane, api, contender, f"probe-{turn}")
            print(f"| {contender} | {first_bind:.1f} s | {peak:.0f} | {gap:.1f} s |", flush=True)


def fill(plane, nodes):
    """Twenty pods on each node, of a thousand apps."""
    api = Api.of(plane)
    api.create(make.service_account("default"))
    api.create_all(make.node(f"n{n}", 32, "128Gi", zone=f"zone-{n % 10}") for n in range(nodes))
    api.create_all(
        make.pod(
            f"old-{n}", "100m", "256Mi", labels={"app": f"app-{n % 1009}"}, nodeName=f"n{n % nodes}"
        )
        for n in range(20 * nodes)
    )
    return api


def start(plane, api, contender, probe):
    path = f"{collection(api.create(make.pod(probe, '100m')))}/{probe}"
    started = time.monotonic()
    if contender == BERTH:
        process, lease = plane.start_berth(wait=False)[0], f"{_LEASES}/berth-system/leases/berth"
    else:
        process = start_kube_scheduler(plane, leaderElection={"leaderElect": True})
        lease = f"{_LEASES}/kube-system/leases/kube-scheduler"
    renewals, bound_at = set(), []

    def has_been_watched():
        process.check()
        now = time.monotonic()
        if not bound_at and api.call("GET", path)["spec"].get("nodeName"):
            bound_at.append(now)
        try:
            spec = api.call("GET", lease)["spec"]
        except ApiError:
            spec = {}
        if spec.get("holderIdentity"):
            renewals.add(parse_timestamp(spec["renewTime"]))
        return bound_at and now > bound_at[0] + _WATCHED_FOR

    eventually(has_been_watched, timeout=300, interval=0.1)
    peak, _ = usage_of(process.process.pid)
    plane.processes.stop(process, signal.SIGTERM)
    api.call("DELETE", lease)
    return bound_at[0] - started, peak, max(b - a for a, b in pairwise(sorted(renewals)))
