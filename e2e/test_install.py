"""The shipped manifests and examples."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from berth.sandbox.control_plane import ControlPlane
from e2e.harness.api import Api, eventually
from e2e.harness.cluster import KubectlError, SandboxCluster
from tests.builders import node, pod, reservation

ROOT = Path(__file__).parent.parent
ACCOUNT = "--as=system:serviceaccount:berth-system:berth"


def test_the_manifests_apply_and_the_pod_meets_the_restricted_standard(cluster):
    dry_run = ("--server-side", "--dry-run=server", "--namespace=")
    assert "Warning" not in cluster.kubectl("apply", "-k", ROOT / "manifests", *dry_run)
    template = yaml.safe_load((ROOT / "manifests/scheduler/deployment.yaml").read_text())["spec"][
        "template"
    ]
    metadata = {"name": "p", "namespace": "berth-system"}
    own = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    cluster.kubectl("apply", "-f", "-", *dry_run, stdin=yaml.safe_dump(own))

    del own["spec"]["securityContext"]
    with pytest.raises(KubectlError, match="restricted"):
        cluster.kubectl("apply", "-f", "-", *dry_run, stdin=yaml.safe_dump(own))


def installed(source, site):
    """Install into a folder outside the checkout, and return a way to run that copy."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", f"--target={site}", source], check=True)
    assert not (site / "berth/deploy/crds").is_symlink()

    def berth(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        command = [site / "bin/berth", *arguments]
        return subprocess.check_output(command, cwd=site.parent, env=env, text=True)

    return berth


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_copy_from_a_git_url_carries_the_manifests(tmp_path):
    berth = installed(f"git+{ROOT.as_uri()}", tmp_path / "site")
    kinds = [each["kind"] for each in yaml.safe_load_all(berth("manifests", "--image=berth:1"))]
    assert {"CustomResourceDefinition", "Deployment"} <= set(kinds)


def test_a_wheel_uninstalls_with_nothing_left_and_installs_everything(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"-d={tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True)
    berth = installed(next(tmp_path.glob("*.whl")), tmp_path / "site")
    (config := tmp_path / "config.yaml").write_text("bindsInFlight: 8\n")
    everything = berth("manifests", "--image=example.com/berth:1", f"--config={config}")

    def identities(text):
        return {(each["kind"], each["metadata"]["name"]) for each in yaml.safe_load_all(text)}

    with ControlPlane() as plane:
        folders = (plane.kubectl("kustomize", ROOT / each) for each in ("crds", "manifests"))
        assert identities(everything) == identities("---\n".join(folders))

        cluster = SandboxCluster(plane, Api.of(plane), "default")
        cluster.start_berth()
        cluster.apply(node("n1"), reservation("r", 2, replicas=2))
        cluster.reservation("r")
        cluster.apply(pod("owner", 2, labels={"app": "web"}))
        assert cluster.taken_by("owner") == "r"
        cluster.stop_berth()
        berth("cleanup", f"--kubeconfig={plane.kubeconfig}")
        plane.kubectl("delete", "--ignore-not-found", "--timeout=90s", "-f-", stdin=everything)
        assert (cluster.placeholders(), cluster.taints("n1")) == ([], [])
        assert cluster.bound() == {"owner": "n1"}
        kinds = "crd,ns,clusterrole,clusterrolebinding,priorityclass,validatingadmissionpolicy"
        assert "berth" not in plane.kubectl("get", kinds, "--output=name")

        plane.kubectl("apply", "--server-side", "-f-", stdin=everything)
        system = "/api/v1/namespaces/berth-system"
        replicas = eventually(lambda: cluster.api.items(f"{system}/pods")[1:])
        assert replicas[0]["spec"]["containers"][0]["image"] == "example.com/berth:1"
        stored = cluster.api.call("GET", f"{system}/configmaps/berth")
        assert stored["data"]["config.yaml"] == config.read_text()


def test_the_service_account_has_no_rights_to_spare(cluster):
    assert cluster.kubectl("auth", "can-i", "create", "pods", "--subresource=binding", ACCOUNT)
    for request in ("get secrets", "create pods", "patch pods", "update leases", "update rsv"):
        with pytest.raises(KubectlError):
            cluster.kubectl("auth", "can-i", *request.split(), ACCOUNT)


def test_kubectl_explains_a_field(cluster):
    assert "first consumer" in cluster.kubectl("explain", "reservation.spec.allocateOnce")


def test_only_a_role_that_an_admin_grants_gives_the_right_to_reserve(cluster):
    def may(request):
        try:
            return bool(cluster.kubectl("auth", "can-i", *request.split(), "--as=tenant"))
        except KubectlError:
            return False

    cluster.kubectl("create", "rolebinding", "admin", "--clusterrole=admin", "--user=tenant")
    eventually(lambda: may("list reservations") and may("create pods"))
    assert not may("create reservations")
    cluster.kubectl(
        "create", "rolebinding", "r", "--clusterrole=berth-reservation-editor", "--user=tenant"
    )
    eventually(lambda: may("create reservations") and may("patch reservations --subresource=scale"))
    assert not may("update reservations --subresource=status")
