"""How long a single pod waits to be bound: alone, beside a hopeless gang, and as an owner."""

import signal
import statistics
import time

from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from e2e.harness.recorder import Recorder
from tests import builders as make

_PROBES, _HANDOVERS, _PACE = 400, 200, 0.02
_STEADY_PODS, _TURNS = 1000, 2


def print_latencies(scale):
    nodes = int(500 * scale)
    print("| Scheduler | Case | Median | 99th percentile | Longest |")
    print("| --- | --- | --- | --- | --- |")
    for scheduler, waits in _steady(int(5000 * scale)).items():
        _print_row(scheduler, "100 pods a second", waits)
    _print_row("Berth", "beside a hopeless gang", _beside_a_gang(nodes))
    _print_row("Berth", "an owner, in place of a placeholder", _hand_over(nodes))


def _print_row(scheduler, case, waits):
    figures = (statistics.median(waits), statistics.quantiles(waits, n=100)[-1], max(waits))
    cells = [scheduler, case, *(f"{each * 1000:.0f} ms" for each in figures)]
    print(f"| {' | '.join(cells)} |", flush=True)


def _steady(nodes):
    """The two take turns on one cluster, so that a change in the machine's mood hits both."""
    starters = {"kube-scheduler": start_kube_scheduler, "Berth": lambda p: p.start_berth()[0]}
    waits = {scheduler: [] for scheduler in starters}
    with ControlPlane(workloads=False) as plane:
        api = Api.of(plane)
        api.create(make.service_account("default"))
        api.create_all(make.node(f"n{n}", 32, zone=f"zone-{n % 10}") for n in range(nodes))
        for turn, (scheduler, start) in enumerate([*starters.items()] * _TURNS):
            process = start(plane)
            path = f"{collection(api.create(make.pod(f'first-{turn}')))}/first-{turn}"
            eventually(lambda p=path: api.call("GET", p)["spec"].get("nodeName"))
            recorder, created, began = Recorder(api), {}, time.monotonic()
            for number in range(_STEADY_PODS):
                time.sleep(max(began + number / 100 - time.monotonic(), 0))
                created[f"pod-{turn}-{number}"] = time.monotonic()
                api.create(make.pod(f"pod-{turn}-{number}", "100m", "256Mi"))
            eventually(lambda r=recorder: r.tapes["Pod"].lines >= 2 * _STEADY_PODS)
            recorder.audit(is_berth=scheduler == "Berth")
            waits[scheduler] += _waits(recorder, created)
            plane.processes.stop(process, signal.SIGTERM)
    return waits


def _beside_a_gang(nodes):
    """The nodes are full of pods that the gang outranks, but it needs one node more than there is.

    The probes need no CPU. Each is deleted in turn, and every deletion wakes the gang.
    """
    with ControlPlane(workloads=False) as plane:
        api = Api.of(plane)
        api.create_all([make.service_account("default"), make.priority_class("high", 100)])
        api.create_all(make.small_nodes(nodes))
        api.create_all(make.pod(f"old-{n}", 1, nodeName=f"n{n // 4}") for n in range(4 * nodes))
        group, *members = make.gang("hopeless", nodes + 1, priorityClassName="high")
        api.create_all(members)
        recorder = Recorder(api)
        plane.start_berth()
        path = collection(api.create(make.pod("first")))
        eventually(lambda: api.call("GET", f"{path}/first")["spec"].get("nodeName"))

        created = {}
        for number in range(_PROBES):
            if number == 10:  # The gang becomes complete while pods are arriving.
                api.create(group)
            created[f"probe-{number}"] = time.monotonic()
            api.create(make.pod(f"probe-{number}"))
            if number >= 100:
                api.call("DELETE", f"{path}/probe-{number - 100}")
            time.sleep(_PACE)
        recorder.audit()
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
