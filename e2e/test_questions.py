"""The commands that only read, on a live cluster. `BERTH_CAPACITY_SEEDS` compares more counts."""

import json
import os
import random
import socket
import subprocess
import sys

from e2e.auditor.reading import condition
from e2e.harness.api import eventually
from e2e.harness.peer import start_kube_scheduler
from tests import builders as make

SEEDS = int(os.environ.get("BERTH_CAPACITY_SEEDS", "3"))
BERTH = [sys.executable, "-m", "berth"]


def berth(*arguments, stdin=None):
    command, text = [*BERTH, *map(str, arguments)], stdin and json.dumps(stdin)
    return subprocess.run(command, input=text, capture_output=True, text=True)


def random_cluster(seed):
    """Nodes, the pods on them, and a pod whose count cannot depend on the order of placing."""
    draw, mine = random.Random(seed), {"seed": str(seed)}
    nodes = [
        make.node(
            f"s{seed}-{n}",
            draw.choice([2, 4, 8]),
            draw.choice(["4Gi", "16Gi"]),
            zone=draw.choice("abc"),
            labels=mine,
            room={"pods": draw.choice([4, 110]), make.GPU: draw.choice([0, 2, 8])},
            taints=[make.taint("x")] * (draw.random() < 0.2),
        )
        for n in range(draw.randint(4, 8))
    ]
    names = [each["metadata"]["name"] for each in nodes]
    running = [
        make.pod(f"on-{name}", draw.choice(["300m", 1]), "1Gi", nodeName=name)
        for name in draw.sample(names, 3)
    ]
    variety = [
        {"containers": [{"name": "c", "image": "x", "resources": {"limits": {"cpu": "900m"}}}]},
        {"initContainers": [make.container("sidecar", "400m", restartPolicy="Always")]},
        {"requests": {make.GPU: 1}},
        {"tolerations": [{"operator": "Exists"}]},
        {"port": 8080},
        {"affinity": make.apart(make.HOST, app=f"s{seed}")},
        {"topologySpreadConstraints": make.spread(make.ZONE, f"s{seed}")},
    ]
    rest = {key: value for each in draw.sample(variety, 2) for key, value in each.items()}
    size, labels = draw.choice(["700m", 1, 2]), {"app": f"s{seed}"}
    return nodes, running, make.pod("copy", size, labels=labels, nodeSelector=mine, **rest)


def binds_exactly(cluster, count, pod, scheduler):
    """Of two more copies than that."""
    spec = pod["spec"] | {"schedulerName": scheduler}
    copies = [
        pod | {"metadata": pod["metadata"] | {"name": f"copy-{n}"}, "spec": spec}
        for n in range(count + 2)
    ]
    cluster.api.create_all(copies, cluster.namespace)
    selector = f"labelSelector=app={pod['metadata']['labels']['app']}"
    path = f"/api/v1/namespaces/{cluster.namespace}/pods?{selector}"

    def is_settled():
        said = [condition(each, "PodScheduled").get("status") for each in cluster.api.items(path)]
        assert (said.count("True"), said.count("False")) == (count, 2), (scheduler, pod)
        return True

    eventually(is_settled)
    cluster.api.call("DELETE", path, {"gracePeriodSeconds": 0})


def test_the_count_is_what_kube_scheduler_and_berth_then_bind(cluster):
    peer = start_kube_scheduler(cluster.plane, profile={"schedulerName": "default-scheduler"})
    flags = (f"--kubeconfig={cluster.plane.kubeconfig}", "-n", cluster.namespace)
    try:
        cluster.apply(make.limit_range(defaultRequest={"memory": "1500Mi"}))
        for seed in range(SEEDS):
            nodes, running, pod = random_cluster(seed)
            cluster.api.create_all(nodes + running, cluster.namespace)
            count = int(berth("capacity", "--podspec=-", *flags, stdin=pod).stdout)
            print(f"seed {seed}: {count}")
            for scheduler in ("default-scheduler", "berth"):
                binds_exactly(cluster, count, pod, scheduler)
    finally:
        cluster.plane.processes.stop(peer)


def test_a_cluster_its_snapshot_and_its_dump_give_the_same_answers(cluster, tmp_path):
    live = f"--kubeconfig={cluster.plane.kubeconfig}"
    cluster.api.create(make.node("n", 4))
    watching = [*BERTH, "status", "--watch", "-o", "json", live]
    with subprocess.Popen(watching, stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["reservations"] == []
            cluster.apply(make.reservation("launch", 3))
            cluster.reservation("launch")
            cluster.apply(make.deployment("api", 1, 2))
            state = next(each for each in map(json.loads, watch.stdout) if each["waiting"])
        finally:
            watch.terminate()
    # The placeholder is not counted beside the room that it stands for.
    assert state["total"]["room"]["cpu"] == {"used": 0, "held": 3000, "free": 1000}

    (saved := tmp_path / "snapshot").write_text(berth("snapshot", live).stdout)
    kinds = "nodes,pods,reservations,deployments,replicasets"
    (dump := tmp_path / "dump").write_text(cluster.kubectl("get", kinds, "-A", "-o", "yaml"))
    for source in (live, f"--from={saved}", f"--from={dump}"):
        said = berth("explain", "deployment/api", "-n", cluster.namespace, source).stdout
        assert f"{cluster.namespace}/launch holds room that would do" in said
        assert "n is short of 1 cpu" in said


def test_a_missing_right_or_server_gets_one_line(plane, tmp_path):
    plane.kubectl("create", "serviceaccount", "nobody")
    nobody = plane.write_kubeconfig("nobody", plane.kubectl("create", "token", "nobody").strip())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = tmp_path / "away"
        address = f"https://127.0.0.1:{closed.getsockname()[1]}"
        away.write_text(nobody.read_text().replace(plane.url, address))
        for kubeconfig, cause in ((nobody, "cannot list"), (away, "no reply from")):
            done = berth("status", f"--kubeconfig={kubeconfig}")
            (line,) = done.stderr.splitlines()
            assert (done.returncode, done.stdout, cause in line) == (1, "", True)
