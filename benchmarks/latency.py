"""How long a single pod waits to be bound: alone, beside a hopeless gang, and as an owner."""

import statistics
import time

from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from e2e.harness.recorder import Recorder
from tests import builders as make

_PROBES, _HANDOVERS, _PACE = 400, 200, 0.02


def print_latencies(scale):
    nodes = int(500 * scale)
    print("| Scheduler | Case | Median | 99th percentile | Longest |")
    print("| --- | --- | --- | --- | --- |")
    _print_row("kube-scheduler", "quiet", _probe(nodes, is_berth=False, with_gang=False))
    _print_row("Berth", "quiet", _probe(nodes, is_berth=True, with_gang=False))
    _print_row("Berth", "beside a hopeless gang", _probe(nodes, is_berth=True, with_gang=True))
    _print_row("Berth", "an owner, in place of a placeholder", _hand_over(nodes))


def _print_row(scheduler, case, waits):
    figures = (statistics.median(waits), statistics.quantiles(waits, n=100)[-1], max(waits))
    cells = [scheduler, case, *(f"{each * 1000:.0f} ms" for each in figures)]
    print(f"| {' | '.join(cells)} |", flush=True)


def _probe(nodes, *, is_berth, with_gang):
    """The nodes are full of pods that the gang outranks, but it needs one node more than there is.

    The probes need no CPU. Each is deleted in turn, and every deletion wakes the gang.
    """
    with ControlPlane(workloads=False) as plane:
        api = Api.of(plane)
        api.create_all([make.service_account("default"), make.priority_class("high", 100)])
        api.create_all(make.small_nodes(nodes))
        api.create_all(make.pod(f"old-{n}", 1, nodeName=f"n{n // 4}") for n in range(4 * nodes))
        group, *members = make.gang("hopeless", nodes + 1, priorityClassName="high")
        api.create_all(members if with_gang else [])
        recorder = Recorder(api)
        plane.start_berth() if is_berth else start_kube_scheduler(plane)
        path = collection(api.create(make.pod("first")))
        eventually(lambda: api.call("GET", f"{path}/first")["spec"].get("nodeName"))

        created = {}
        for number in range(_PROBES):
            if with_gang and number == 10:  # The gang becomes complete while pods are arriving.
                api.create(group)
            created[f"probe-{number}"] = time.monotonic()
            api.create(make.pod(f"probe-{number}"))
            if number >= 100:
                api.call("DELETE", f"{path}/probe-{number - 100}")
            time.sleep(_PACE)
        recorder.audit(is_berth=is_berth)
        return _waits(recorder, created)


def _hand_over(nodes):
    """Needs kubelets to admit the placeholders. Each owner is bound before the next is created."""
    with ControlPlane() as plane:
        api = Api.of(plane)
        api.create_all(make.small_nodes(nodes))
        recorder = Recorder(api)
        plane.start_berth()
        api.create(make.reservation("r", 1, replicas=_HANDOVERS))
        plane.kubectl("wait", "--for=condition=Ready", "reservation/r", "--timeout=120s")

        created = {}
        for name in (f"owner-{number}" for number in range(_HANDOVERS)):
            created[name] = time.monotonic()
            path = f"{collection(api.create(make.pod(name, 1, labels={'app': 'web'})))}/{name}"
            eventually(lambda p=path: api.call("GET", p)["spec"].get("nodeName"), interval=_PACE)
        plane.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "reservation/r")
        recorder.audit(is_backed=True)
        return _waits(recorder, created)


def _waits(recorder, created):
    recorder.close()
    bound = {}
    for arrived, _, pod in recorder.tapes["Pod"].events():
        if "nodeName" in pod["spec"]:
            bound.setdefault(pod["metadata"]["name"], arrived)
    return [bound[name] - moment for name, moment in created.items()]
