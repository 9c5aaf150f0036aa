"""`berth sandbox`, `berth demo`, and the stand-in kubelet."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from berth.errors import BerthError
from berth.sandbox.binaries import find_program
from e2e.harness.api import eventually
from tests.builders import node, pod


def processes_naming(folder):
    def command_line(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return [p for p in Path("/proc").glob("*/cmdline") if bytes(folder) in command_line(p)]


@pytest.fixture
def stranger(tmp_path):
    """The environment of a user whose own kubeconfig must be left alone."""
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    (tmp_path / "kubeconfig").write_text("not even valid")
    yield os.environ | {
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "tmp"),
        "KUBECONFIG": str(tmp_path / "kubeconfig"),
        "KUBEBUILDER_ASSETS": str(find_program("kube-controller-manager").parent),
    }
    eventually(lambda: not processes_naming(tmp_path) and not list((tmp_path / "tmp").iterdir()))
    assert (tmp_path / "kubeconfig").read_text() == "not even valid"
    assert list((tmp_path / "home").iterdir()) == []


def test_the_demo_tells_its_story(stranger):
    command = [sys.executable, "-m", "berth", "demo"]
    shown = subprocess.run(command, env=stranger, capture_output=True, text=True, check=True).stdout
    assert "14 pods wait" in shown
    assert "██ ██ ██ ██ ██ ██" in shown
    assert "in the Reservation 'training'" in " ".join(shown.split())
    assert shown.count(" ".join(["▚▚"] * 8)) == 2
    assert "3 moves would free 3 nodes" in shown
    assert "▞▞ ▞▞ ▞▞ ▞▞" in shown


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_sandbox_serves_kubectl_and_nothing_outlives_it(stranger, tmp_path, ending):
    command = [sys.executable, "-m", "berth", "sandbox", "--nodes=2"]
    with subprocess.Popen(command, env=stranger, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            exports = "".join(sandbox.stdout.readline() for _ in range(3))
            script = "kubectl run p --image=pause && kubectl wait --for=condition=Ready pod/p"
            subprocess.run(["sh", "-c", exports + script], env=stranger, check=True)
            assert len(processes_naming(tmp_path)) >= 5
        finally:
            sandbox.send_signal(ending)
    assert sandbox.returncode == (0 if ending is signal.SIGINT else -ending)


def test_a_wrong_assets_folder_is_named(monkeypatch):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", "/no/such/folder")
    with pytest.raises(BerthError, match="/no/such/folder"):
        find_program("etcd")


def test_the_kubelet_fails_what_does_not_fit_and_honours_grace_periods(cluster):
    cluster.apply(
        node("n1", 2), pod("old", 2, port=80, nodeName="n1", terminationGracePeriodSeconds=600)
    )
    cluster.kubectl("wait", "--for=condition=Ready", "pod/old")
    cluster.kubectl("delete", "pod", "old", "--wait=false")
    cluster.apply(pod("cpu", 1, nodeName="n1"), pod("port", port=80, nodeName="n1"))
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Failed", "pod/cpu", "pod/port")
    reasons = {name: each["status"].get("reason") for name, each in cluster.pods().items()}
    assert reasons == {"old": None, "cpu": "OutOfcpu", "port": "NodePorts"}

    started = time.monotonic()
    cluster.kubectl("delete", "pod", "old", "--grace-period=2", "--timeout=30s")
    assert time.monotonic() - started >= 2
