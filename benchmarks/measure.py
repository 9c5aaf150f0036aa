"""One workload, one contender, one fresh control plane."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.api_limit import bind_all
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.objects import as_list
from e2e.auditor.reading import condition
from e2e.auditor.world import claimed_slot
from e2e.harness.api import Api, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from e2e.harness.recorder import Recorder
from tests import builders as make

BERTH, PEER, LIMIT = "Berth", "kube-scheduler", "API server alone"
_PATIENCE = 600


@dataclass
class Result:
    placements: dict
    #: Binds a second, from the first to the last.
    rate: float
    #: Seconds from the start of the process to its first bind, last answer and last event.
    first_bind: float
    last_answer: float
    last_event: float | None = None
    events: int | None = None
    peak_mib: float | None = None
    cpu_seconds: float | None = None
    #: Seconds from an owner's creation to its bind, after the backlog. None if it was refused.
    owner_wait: float | None = None


def measure(workload, contender, placements=None, *, is_sole=False):
    """The API server alone needs `placements` to write."""
    # No kubelet runs here, so none would admit a Reservation's placeholders.
    flags = ["--sole-scheduler"] if is_sole or workload.reservations else []
    leads = not workload.hopeless  # A pause would cost it the Lease.
    flags += [] if leads else ["--no-leader-elect"]
    with ControlPlane(workloads=False) as plane:
        api = Api.of(plane)
        api.create(make.service_account("default"))
        api.create_all(map(make.namespace, workload.namespaces))
        api.create_all(map(make.service_account, workload.namespaces))
        api.create_all(workload.nodes)
        api.create_all(workload.setting)
        backlog, kind = workload.pods, "Pod"
        if contender == BERTH and workload.times_reservations:
            backlog, kind = workload.reservations, "Reservation"
        elif contender == BERTH and workload.reservations:
            _reserve(plane, api, workload.reservations)
        api.create_all(workload.hopeless or backlog)
        earlier_events = _count_events(api)
        recorder = Recorder(api)
        tape = recorder.tapes[kind]

        started, process = time.monotonic(), None
        if contender == BERTH:
            process, _ = plane.start_berth(*flags, wait=False)
        elif contender == PEER:
            process = start_kube_scheduler(plane, leaderElection={"leaderElect": leads})
        else:
            bind_all(plane, placements)
        names = {each["metadata"]["name"] for each in backlog} if process else placements.keys()
        noise = len(workload.hopeless) + len(workload.pods) * bool(workload.hopeless)
        if workload.hopeless:
            started = _release_backlog(api, tape, workload, process)
        with _churning(api, workload):
            result = _drain(tape, names, started, process, all_bind=workload.evicts, lines=noise)
        if workload.evicts:
            result.rate = len(names) / result.last_answer

        if process:
            result.events, last_event = _await_events(api)
            result.events -= earlier_events
            result.last_event = last_event - started
            result.peak_mib, result.cpu_seconds = usage_of(process.process.pid)
            for owner in workload.owners:
                result.owner_wait = _owner_wait(api, tape, owner, contender)

        recorder.audit(at_rest=contender != LIMIT, is_berth=contender == BERTH)
        recorder.close()
        return result


def _release_backlog(api, tape, workload, process):
    """The scheduler is paused while the pods are created, or their creation would set the pace."""
    eventually(lambda: tape.lines >= len(workload.hopeless), _PATIENCE, interval=0.5)
    _await_events(api)
    process.process.send_signal(signal.SIGSTOP)
    try:
        api.create_all(workload.pods)
    finally:
        process.process.send_signal(signal.SIGCONT)
    return time.monotonic()


@contextmanager
def _churning(api, workload):
    """As kubelets do: a probe's result flips, on one running pod after another."""
    stop, began = threading.Event(), time.monotonic()

    def flip():
        for turn in itertools.count():
            if stop.wait(began + turn / workload.churn - time.monotonic()):
                return
            name = workload.setting[turn % len(workload.setting)]["metadata"]["name"]
            ready = {"type": "Ready", "status": "True", "message": str(turn)}
            path = f"/api/v1/namespaces/default/pods/{name}/status"
            api.call(
                "PATCH", path, {"status": {"conditions": [ready]}}, "application/merge-patch+json"
            )

    with ThreadPoolExecutor(1) as pool:
        flipping = pool.submit(flip) if workload.churn else None
        try:
            yield
        finally:
            stop.set()
        if flipping:
            flipping.result()


def _reserve(plane, api, reservations):
    """Berth is then stopped, so that the timed run starts cold and reads its holds back."""
    berth, _ = plane.start_berth("--sole-scheduler")
    plane.kubectl("create", "-f", "-", stdin=as_list(reservations))
    path = collection(reservations[0])
    eventually(lambda: all(map(_node_of, api.items(path))), _PATIENCE, interval=0.5)
    plane.processes.stop(berth, signal.SIGTERM)


def _drain(tape, names, started, process, *, all_bind, lines):
    """Wait until each has had an answer; with `all_bind`, only a node is one.

    The tape has that many `lines` that are about something else.
    """

    def of_the_backlog():
        return [(at, each) for at, _, each in tape.events() if each["metadata"]["name"] in names]

    def answers():
        if process:
            process.check()
        if tape.lines < lines + len(names):  # Parsing is put off, so as not to slow the contender.
            return None
        first = {}
        for arrived, each in of_the_backlog():
            is_refused = condition(each, "PodScheduled") or condition(each, "Scheduled")
            if _node_of(each) or (is_refused and not all_bind):
                first.setdefault(each["metadata"]["name"], arrived)
        return first if len(first) == len(names) else None

    answered = eventually(answers, _PATIENCE, interval=0.5)
    binds = [(arrived, each) for arrived, each in of_the_backlog() if _node_of(each)]
    return Result(
        placements={pod["metadata"]["name"]: _node_of(pod) for _, pod in binds},
        rate=(len(binds) - 1) / (binds[-1][0] - binds[0][0]),
        first_bind=binds[0][0] - started,
        last_answer=max(answered.values()) - started,
    )


def _await_events(api):
    """Return how many came, and when the last did."""
    count, changed = 0, time.monotonic()
    while time.monotonic() - changed < 1.5:
        if (stored := _count_events(api)) > count:
            count, changed = stored, time.monotonic()
        time.sleep(0.2)
    return count, changed


def _count_events(api):
    page = api.call("GET", "/api/v1/events?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def _node_of(manifest):
    return manifest["spec"].get("nodeName") or manifest.get("status", {}).get("nodeName")


def _owner_wait(api, tape, owner, contender):
    created = time.monotonic()
    uid = api.create(owner)["metadata"]["uid"]

    def answers():
        return [
            (arrived, pod)
            for arrived, _, pod in tape.events()
            if pod["metadata"]["uid"] == uid and condition(pod, "PodScheduled")
        ]

    arrived, pod = eventually(answers)[0]
    assert contender != BERTH or claimed_slot(pod), "the owner did not get its Reservation"
    return arrived - created if "nodeName" in pod["spec"] else None


def usage_of(pid):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kib = int(status["VmHWM"].split()[0])
    return peak_kib / 1024, (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
