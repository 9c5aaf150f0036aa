"""Runs the files in `examples/` that no other test does."""

import subprocess
import sys
from pathlib import Path

import yaml

from berth.sandbox.objects import starter_nodes
from berth.sandbox.processes import free_ports
from e2e.harness.api import Api, eventually
from tests.builders import node, pod

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_every_example_is_run_by_a_test():
    tests = "".join(each.read_text() for each in Path(__file__).parent.glob("test_*.py"))
    examples = [path.relative_to(EXAMPLES) for path in EXAMPLES.glob("*/*.yaml")]
    assert [path for path in examples if f'"{path}"' not in tests] == []


def test_reservation(cluster):
    cluster.apply(*starter_nodes(2))
    cluster.kubectl("apply", "-f", EXAMPLES / "reservation/reservation.yaml")
    cluster.kubectl("wait", "--for=condition=Ready", "reservation/training")
    cluster.kubectl("apply", "-f", EXAMPLES / "reservation/flood.yaml")
    cluster.kubectl("wait", "--for=jsonpath={.status.readyReplicas}=10", "deployment/batch")
    cluster.kubectl("apply", "-f", EXAMPLES / "reservation/owner.yaml")
    assert cluster.taken_by("training") == "training"


def test_packing(cluster):
    cluster.stop_berth()
    cluster.start_berth("--no-leader-elect", "--config", EXAMPLES / "packing/config.yaml")
    cluster.apply(*starter_nodes(3))
    cluster.apply(*(pod(f"p{n}", 1, "4Gi", schedulerName="berth-packing") for n in range(6)))
    assert eventually(lambda: len({cluster.node_of(f"p{n}") for n in range(6)}) == 1)


def test_a_koordinator_manifest_with_its_names_changed(cluster):
    cluster.apply(*starter_nodes(1))
    cluster.kubectl("apply", "-f", EXAMPLES / "koordinator/reservation.yaml")
    cluster.reservation("demo")
    cluster.kubectl("apply", "-f", EXAMPLES / "koordinator/pod.yaml")
    assert cluster.taken_by("demo-0") == "demo"


def test_plugin(cluster, tmp_path):
    site, prices = tmp_path / "site", tmp_path / "prices.json"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*install, f"--target={site}", EXAMPLES / "plugin"], check=True)
    prices.write_text('{"small": 2, "large": 8}')
    config = yaml.safe_load((EXAMPLES / "plugin/config.yaml").read_text())
    config["profiles"][0]["plugins"]["NodePrices"]["args"]["file"] = str(prices)
    debug = f"127.0.0.1:{free_ports(1)[0]}"
    cluster.restart_berth(f"--debug-listen={debug}", config=config, env={"PYTHONPATH": str(site)})

    kind = "node.kubernetes.io/instance-type"
    cluster.apply(
        node("small", 2, labels={kind: "small"}), node("large", 64, labels={kind: "large"})
    )
    cluster.apply(
        pod("careless", annotations={"example.com/max-price": "cheap"}),
        pod("thrifty", annotations={"example.com/max-price": "1"}),
        pod("p", 1),
    )
    assert cluster.node_of("p") == "small"
    assert cluster.pods()["p"]["metadata"]["annotations"]["example.com/priced-by"] == "prices.json"
    assert cluster.waits("careless", "could not convert")["reason"] == "SchedulerError"
    cluster.waits("thrifty", "2 node(s) cost too much")

    (tmp_path / "new").write_text('{"small": 2, "large": 1}')
    (tmp_path / "new").replace(prices)
    assert cluster.node_of("thrifty") == "large"
    placed = Api(f"http://{debug}").call("GET", "/plugins/berth/NodePrices/placed")
    assert placed == {"small": 1, "large": 1}
    cluster.expects_tracebacks = True


def test_gang(cluster):
    cluster.apply(*starter_nodes(6))
    cluster.kubectl("apply", "-f", EXAMPLES / "gang/training.yaml")
    cluster.kubectl("wait", "--for=condition=Scheduled", "gang/training")
    nodes = sorted(each["spec"]["nodeName"] for each in cluster.pods().values())
    assert nodes in (["node-1", "node-4"], ["node-2", "node-5"], ["node-3", "node-6"])
