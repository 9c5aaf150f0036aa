"""The shipped manifests and examples."""

from pathlib import Path

import pytest
import yaml

from e2e.harness.cluster import KubectlError

ROOT = Path(__file__).parent.parent
ACCOUNT = "--as=system:serviceaccount:berth-system:berth"


def test_the_manifests_apply_and_the_pod_meets_the_restricted_standard(cluster):
    dry_run = ("--server-side", "--dry-run=server", "--namespace=berth-system")
    assert "Warning" not in cluster.kubectl("apply", "-k", ROOT / "manifests", *dry_run)
    template = yaml.safe_load((ROOT / "manifests/deployment.yaml").read_text())["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": template["spec"]}
    cluster.kubectl("apply", "-f", "-", *dry_run, stdin=yaml.safe_dump(pod))

    del pod["spec"]["securityContext"]
    with pytest.raises(KubectlError, match="restricted"):
        cluster.kubectl("apply", "-f", "-", *dry_run, stdin=yaml.safe_dump(pod))


def test_the_service_account_has_no_rights_to_spare(cluster):
    assert cluster.kubectl("auth", "can-i", "create", "pods", "--subresource=binding", ACCOUNT)
    for request in ("get secrets", "create pods", "patch pods", "update leases", "create rsv"):
        with pytest.raises(KubectlError):
            cluster.kubectl("auth", "can-i", *request.split(), ACCOUNT)


def test_kubectl_explains_a_field(cluster):
    assert "first consumer" in cluster.kubectl("explain", "reservation.spec.allocateOnce")
