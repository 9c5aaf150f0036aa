"""How long single pods wait to be bound while a gang that can never fit is being tried."""

import statistics
import time

from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from e2e.harness.recorder import Recorder
from tests import builders as make

_PROBES, _PACE = 400, 0.02


def print_latencies(scale):
    print("| Scheduler | Beside | Median | 99th percentile | Longest |")
    print("| --- | --- | --- | --- | --- |")
    for is_berth, with_gang in ((False, False), (True, False), (True, True)):
        waits = _measure(int(500 * scale), is_berth, with_gang)
        figures = (statistics.median(waits), statistics.quantiles(waits, n=100)[-1], max(waits))
        cells = [
            "Berth" if is_berth else "kube-scheduler",
            "a hopeless gang" if with_gang else "nothing",
        ]
        print(
            f"| {' | '.join(cells + [f'{each * 1000:.0f} ms' for each in figures])} |", flush=True
        )


def _measure(nodes, is_berth, with_gang):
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
        plane.start_berth("--sole-scheduler") if is_berth else start_kube_scheduler(plane)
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
        recorder.close()
        bound = {}
        for arrived, _, pod in recorder.tapes["Pod"].events():
            if "nodeName" in pod["spec"]:
                bound.setdefault(pod["metadata"]["name"], arrived)
        return [bound[name] - moment for name, moment in created.items()]
