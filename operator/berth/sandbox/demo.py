"""`berth demo`: reserve room, flood the cluster, and watch the owner start anyway.

Every step is a kubectl call, and every picture is drawn from what the API server then says.
"""

import json
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from berth.api.meta import GROUP, VERSION
from berth.api.reservation import ALLOCATED_ANNOTATION
from berth.errors import BerthError
from berth.sandbox.control_plane import ControlPlane
from berth.sandbox.objects import Manifest, as_list, starter_nodes

_GPU = "nvidia.com/gpu"
_NODES, _RESERVED, _FLOOD = 4, 6, 40
# Each has its own character, so that the picture survives a pipe.
_CELLS = {
    "batch": Text("▓▓", "blue"),
    "training": Text("██", "green"),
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
        spec = {
            "replicas": _FLOOD,
            "selector": {"matchLabels": {"app": "batch"}},
            "template": _template("batch", 1),
        }
        self._create("apps/v1", "Deployment", "batch", spec)
        _wait_for(lambda: sum(map(_is_settled, self._items("pods"))) == _FLOOD)
        self._draw()
        waiting = [pod for pod in self._items("pods") if "nodeName" not in pod["spec"]]
        why = _condition(waiting[0], "PodScheduled")["message"].partition(". ")[0]
        say(Text(f"{len(waiting)} pods wait: {why}."))

        self._step("3. The owner arrives")
        started = time.monotonic()
        self._create("v1", "Pod", "training", **_template("training", _RESERVED))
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
        say("\nTo try things yourself: [bold]berth sandbox[/]")

    def _step(self, title: str) -> None:
        self._console.print(Text(f"\n{title}", "bold"))

    def _create(
        self, api_version: str, kind: str, name: str, spec: Any, metadata: Any = None
    ) -> None:
        metadata = {"name": name, **(metadata or {})}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        self._plane.kubectl("create", "-f", "-", stdin=json.dumps(manifest))

    def _items(self, kind: str) -> list[Manifest]:
        return json.loads(self._plane.kubectl("get", kind, "-o=json"))["items"]  # type: ignore[no-any-return]

    def _draw(self) -> None:
        nodes = self._items("nodes")
        cells: dict[str, list[str]] = {node["metadata"]["name"]: [] for node in nodes}
        for pod in self._items("pods"):
            if node_name := pod["spec"].get("nodeName"):
                gpus = int(pod["spec"]["containers"][0]["resources"]["requests"][_GPU])
                cells[node_name] += [pod["metadata"]["labels"]["app"]] * gpus
        for reservation in self._items("reservations"):
            status = reservation["status"]
            if status["phase"] == "Available":
                cells[status["nodeName"]] += ["held"] * int(status["allocatable"][_GPU])

        picture = Table.grid(padding=(0, 2), pad_edge=True)
        for node in nodes:
            name, gpus = node["metadata"]["name"], int(node["status"]["allocatable"][_GPU])
            row = sorted(cells[name]) + ["free"] * (gpus - len(cells[name]))
            picture.add_row(name, Text(" ").join(_CELLS[cell] for cell in row))
        legend = (Text.assemble(cell, f" {name}") for name, cell in _CELLS.items())
        picture.add_row("GPUs:", Text("  ").join(legend))
        self._console.print(picture)


def _template(app: str, gpus: int) -> Manifest:
    container = {"name": app, "image": "pause", "resources": {"limits": {_GPU: gpus}}}
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"schedulerName": "berth", "containers": [container]},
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
