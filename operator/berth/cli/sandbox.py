"""`berth sandbox` and `berth demo`."""

import shlex
import signal
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from berth.errors import BerthError


def demo() -> None:
    """See a Reservation, a gang, a preemption and a defragmentation, on a throwaway cluster."""
    _prepare()
    from rich.console import Console

    from berth.sandbox.demo import run_demo

    run_demo(Console())


def sandbox(
    nodes: Annotated[
        int, Option(min=0, max=5000, help="Each has 16 CPUs, 64Gi and 8 GPUs, in one of 3 zones.")
    ] = 4,
) -> None:
    """Run a throwaway cluster with Berth on it, until Ctrl-C."""
    _prepare()
    from berth.sandbox.control_plane import ControlPlane
    from berth.sandbox.objects import as_list, starter_nodes

    with suppress(KeyboardInterrupt), ControlPlane() as plane:
        if nodes:
            plane.kubectl("create", "-f", "-", stdin=as_list(starter_nodes(nodes)))
        plane.start_berth("--scheduler-name=berth", "--scheduler-name=default-scheduler")
        folder = plane.processes.folder
        print(f"Berth schedules all pods on {nodes} nodes. In another shell:\n", file=sys.stderr)
        print(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
        print(f"export KUBECACHEDIR={shlex.quote(str(folder / 'cache'))}")
        print(f'export PATH={shlex.quote(str(plane.kubectl_path.parent))}:"$PATH"', flush=True)
        print(f"\nLogs are in {folder}. Ctrl-C removes everything.", file=sys.stderr)
        while True:
            for child in plane.processes.children:
                child.check()
            time.sleep(1)


def _prepare() -> None:
    if not all(map(find_spec, ("rattler", "trustme"))):
        raise BerthError(
            "this needs the sandbox extra; install Berth again with [sandbox] after its path"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
