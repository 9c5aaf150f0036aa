"""Where objects live on the API server."""

from berth.api.meta import BERTH_API, Metadata
from berth.api.pod import Pod
from berth.api.pod_group import GroupKey


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{name}"


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def reservation_path(metadata: Metadata) -> str:
    return f"{BERTH_API}/namespaces/{metadata.namespace}/reservations/{metadata.name}"


def group_path(key: GroupKey) -> str:
    return f"/apis/{key.api_version}/namespaces/{key.namespace}/podgroups/{key.name}"
