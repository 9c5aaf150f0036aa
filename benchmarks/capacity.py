"""Times the whole of `berth capacity`: `python -m benchmarks.capacity [NODES...]`.

Each node has 5 pods and room for 27 more.
"""

import json
import os
import subprocess
import sys
import time
from statistics import median

from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api
from tests import builders as make

_RUNS = 3
_BERTH = [sys.executable, "-m", "berth"]


def timed(*arguments):
    """Return the output, the seconds on the clock and of CPU, and the peak in MiB."""
    started = time.monotonic()
    with subprocess.Popen([*_BERTH, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    spent = usage.ru_utime + usage.ru_stime
    return output, time.monotonic() - started, spent, usage.ru_maxrss / 1024


def measure(count):
    with ControlPlane(workloads=False) as plane:
        api, folder = Api.of(plane), plane.processes.folder
        api.create(make.service_account("default"))
        api.create_all(make.node(f"n{n}", 16, zone=f"z{n % 3}") for n in range(count))
        api.create_all(
            make.pod(f"p{n}", "500m", "1Gi", nodeName=f"n{n % count}") for n in range(5 * count)
        )
        (pod := folder / "pod.json").write_text(json.dumps(make.pod("copy", "500m", "1Gi")))
        live, saved = f"--kubeconfig={plane.kubeconfig}", folder / "snapshot.json"
        with saved.open("wb") as file:
            subprocess.run([*_BERTH, "snapshot", live], stdout=file, check=True)
        for name, source in (("cluster", live), ("snapshot", f"--from={saved}")):
            runs = [timed("capacity", f"--podspec={pod}", source) for _ in range(_RUNS)]
            answers, *figures = zip(*runs, strict=True)
            assert set(map(int, answers)) == {27 * count}, answers
            clock, cpu, peak = map(median, figures)
            print(f"{count} nodes, from a {name}: {clock:.2f} s, CPU {cpu:.2f} s, {peak:.0f} MiB")


if __name__ == "__main__":
    for nodes in map(int, sys.argv[1:] or ["1000"]):
        measure(nodes)
