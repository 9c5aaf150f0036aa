"""`berth demo`: a Reservation, a gang that preempts, and a defragmentation.

Every step is a kubectl call, and every picture is drawn from what the API server then says.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from berth.api.meta import GROUP, VERSION
from berth.api.node import HOSTNAME
from berth.api.pod_group import BERTH_KIND, MEMBER_LABELS
from berth.api.reservation import ALLOCATED_ANNOTATION
from berth.errors import BerthError
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.objects import Manifest, as_list, starter_nodes
from berth.sandbox.processes import own_environment

_GPU = "nvidia.com/gpu"
_NODES, _RESERVED, _FLOOD = 4, 6, 40
# Each has its own character, so that the picture survives a pipe.
_CELLS = {
    "batch": Text("▓▓", "blue"),
    "training": Text("██", "green"),
    "gang": Text("▚▚", "magenta"),
    "web": Text("▞▞", "cyan"),
    "held": Text("▒▒", "yellow"),
    "free": Text("··", "dim"),
}


def run_demo(console: Console) -> None:
    console.print("Starting etcd, kube-apiserver, kube-controller-manager and Berth …", style="dim")
    with ControlPlane() as plane:
        plane.kubectl("create", "-f", "-", stdin=as_list(starter_nodes(_NODES)))
        plane.start_berth()
        _Demo(plane, console).play()


class _Demo:
    def __init__(self, plane: ControlPlane, console: Console) -> None:
        self._plane, self._console = plane, console

    def play(self) -> None:
        self._plane.kubectl("create", "priorityclass", "urgent", "--value=100")
        self._reservation()
        self._gang()
        self._defragmentation()
        self._console.print("\nTo try things yourself: [bold]berth sandbox[/]")

    def _reservation(self) -> None:
        say = self._console.print
        self._step(f"1. Reserve {_RESERVED} GPUs for a training run that does not exist yet")
        spec: Manifest = {
            "template": _template("training", _RESERVED),
            "owners": [{"labelSelector": {"matchLabels": {"app": "training"}}}],
        }
        self._create(f"{GROUP}/{VERSION}", "Reservation", "training", spec)
        self._plane.kubectl("wait", "--for=condition=Ready", "reservation/training")
        self._draw()

        self._step(f"2. Flood the cluster with {_FLOOD} batch pods of one GPU each")
        self._deploy("batch", _FLOOD)
        _wait_for(lambda: sum(map(_is_settled, self._items("pods"))) == _FLOOD)
        self._draw()
        waiting = [pod for pod in self._items("pods") if "nodeName" not in pod["spec"]]
        why = _condition(waiting[0], "PodScheduled")["message"].partition(". ")[0]
        say(Text(f"{len(waiting)} pods wait: {why}."))

        self._step("3. The owner arrives")
        started = time.monotonic()
        self._create(
            "v1", "Pod", "training", **_template("training", _RESERVED, priorityClassName="urgent")
        )
        self._plane.kubectl("wait", "--for=condition=Ready", "pod/training")
        elapsed = time.monotonic() - started
        _wait_for(lambda: self._items("reservations")[0]["status"]["phase"] == "Succeeded")
        self._draw()
        (owner,) = (pod for pod in self._items("pods") if pod["metadata"]["name"] == "training")
        taken = json.loads(owner["metadata"]["annotations"][ALLOCATED_ANNOTATION])["name"]
        say(
            f"It was running on {owner['spec']['nodeName']}, in the Reservation {taken!r}, "
            f"{elapsed:.2f} s after kubectl was called. Nobody was evicted.",
            highlight=False,
        )

    def _gang(self) -> None:
        self._step("4. An urgent gang needs two whole nodes. Its first member arrives alone")
        self._create(f"{GROUP}/{VERSION}", "PodGroup", "gang", {"minMember": 2})
        member = _template("gang", 8, priorityClassName="urgent")
        member["metadata"]["labels"][MEMBER_LABELS[BERTH_KIND]] = "gang"
        self._create("v1", "Pod", "gang-0", **member)
        self._plane.kubectl("wait", "--for=condition=PodScheduled=False", "pod/gang-0")
        said = _condition(self._get("pod/gang-0"), "PodScheduled")["message"]
        self._console.print(Text(f"It waits, and evicts nobody: {said}"))

        self._step("5. The second arrives, and the gang preempts batch pods")
        self._create("v1", "Pod", "gang-1", **member)
        self._plane.kubectl("wait", "--for=condition=Ready", "pod/gang-0", "pod/gang-1")
        self._draw()

    def _defragmentation(self) -> None:
        self._step("6. All that ends. A few web pods are left, one on each node")
        self._plane.kubectl(
            "delete", "deployment/batch", "pod/training", "pod/gang-0", "pod/gang-1"
        )
        _wait_for(lambda: not self._items("pods"))
        apart = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
        apart["labelSelector"] = {"matchLabels": {"app": "web"}}
        self._deploy("web", _NODES, topologySpreadConstraints=[apart])
        self._plane.kubectl("rollout", "status", "deployment/web")
        self._draw()

        self._step("7. berth defrag --apply: each is evicted only once its new place is held")
        kubeconfig = f"--kubeconfig={self._plane.kubeconfig}"
        command = (
            sys.executable,
            "-m",
            "berth",
            "defrag",
            "--apply",
            "--max-parallel=3",
            kubeconfig,
        )
        plan = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, env=own_environment()
        ).stdout
        self._console.print(Text(plan.partition("\n")[0]))
        self._plane.kubectl("wait", "--for=condition=Complete", "movement", "--all")
        _wait_for(lambda: len(self._items("pods")) == _NODES)
        self._draw()

    def _deploy(self, app: str, replicas: int, **pod_spec: Any) -> None:
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": app}},
            "template": _template(app, 1, **pod_spec),
        }
        self._create("apps/v1", "Deployment", app, spec)

    def _step(self, title: str) -> None:
        self._console.print(Text(f"\n{title}", "bold"))

    def _create(
        self, api_version: str, kind: str, name: str, spec: Any, metadata: Any = None
    ) -> None:
        metadata = {"name": name, **(metadata or {})}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        self._plane.kubectl("create", "-f", "-", stdin=json.dumps(manifest))

    def _get(self, what: str) -> Manifest:
        return json.loads(self._plane.kubectl("get", what, "-o=json"))  # type: ignore[no-any-return]

    def _items(self, kind: str) -> list[Manifest]:
        return list(self._get(kind)["items"])

    def _draw(self) -> None:
        nodes = self._items("nodes")
        cells: dict[str, list[str]] = {node["metadata"]["name"]: [] for node in nodes}
        for pod in self._items("pods"):
            if node_name := pod["spec"].get("nodeName"):
                gpus = int(pod["spec"]["containers"][0]["resources"]["requests"][_GPU])
                cells[node_name] += [pod["metadata"]["labels"]["app"]] * gpus
        for reservation in self._items("reservations"):
            status = reservation.get("status", {})
            if status.get("phase") == "Available":
                cells[status["nodeName"]] += ["held"] * int(status["allocatable"][_GPU])

        picture = Table.grid(padding=(0, 2), pad_edge=True)
        for node in nodes:
            name, gpus = node["metadata"]["name"], int(node["status"]["allocatable"][_GPU])
            row = sorted(cells[name]) + ["free"] * (gpus - len(cells[name]))
            picture.add_row(name, Text(" ").join(_CELLS[cell] for cell in row))
        shown = {"free"}.union(*cells.values())
        legend = (Text.assemble(cell, f" {name}") for name, cell in _CELLS.items() if name in shown)
        picture.add_row("GPUs:", Text("  ").join(legend))
        self._console.print(picture)


def _template(app: str, gpus: int, **spec: Any) -> Manifest:
    container = {"name": app, "image": "pause", "resources": {"limits": {_GPU: gpus}}}
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {
            "schedulerName": "berth",
            "terminationGracePeriodSeconds": 0,
            "containers": [container],
        }
        | spec,
    }


def _condition(pod: Manifest, kind: str) -> Manifest:
    return next((c for c in pod["status"].get("conditions", ()) if c["type"] == kind), {})


def _is_settled(pod: Manifest) -> bool:
    return pod["status"]["phase"] == "Running" or "message" in _condition(pod, "PodScheduled")


def _wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 45
    while not condition():
        if time.monotonic() > deadline:
            raise BerthError(
                "the demo's cluster did not settle; try berth sandbox, and read its logs"
            )
        time.sleep(0.1)
