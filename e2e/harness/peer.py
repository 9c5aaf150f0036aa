"""The real kube-scheduler, to compare Berth with."""

import json

from berth.sandbox.binaries import find_program


def start_kube_scheduler(plane, *flags, profile=None, **settings):
    """It serves the name `berth` unless `profile` gives another, with its rate limit lifted."""
    user = "system:kube-scheduler"
    kubeconfig = plane.write_kubeconfig(user, plane.tokens[user])
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 5000, "burst": 10000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "berth"} | (profile or {})],
    }
    path = plane.processes.folder / "kube-scheduler.json"
    path.write_text(json.dumps(config | settings))
    program = find_program("kube-scheduler")
    return plane.processes.start(
        "kube-scheduler", program, f"--config={path}", "--secure-port=0", *flags
    )
