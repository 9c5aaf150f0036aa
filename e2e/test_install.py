"""The shipped manifests and examples."""

from pathlib import Path

import pytest
import yaml

from e2e.harness.api import eventually
from e2e.harness.cluster import KubectlError

ROOT = Path(__file__).parent.parent
ACCOUNT = "--as=system:serviceaccount:berth-system:berth"


def test_the_manifests_apply_and_the_pod_meets_the_restricted_standard(cluster):
    dry_run = ("--server-side", "--dry-run=server", "--namespace=")
    assert "Warning" not in cluster.kubectl("apply", "-k", ROOT / "manifests", *dry_run)
    template = yaml.safe_load((ROOT / "manifests/scheduler/deployment.yaml").read_text())["spec"][
        "template"
    ]
    metadata = {"name": "p", "namespace": "berth-system"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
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
