"""Runs every file in `examples/`."""

from pathlib import Path

from berth.sandbox.objects import starter_nodes
from e2e.harness.api import eventually
from tests.builders import pod

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_every_example_is_run_here():
    tests = Path(__file__).read_text()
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
