"""Which objects the engine reads, and where each goes."""

from typing import Any

from berth.api.meta import Object
from berth.api.node import Node, NodeManifest
from berth.api.pod import UNFINISHED, Pod
from berth.api.pod_manifest import PodManifest
from berth.api.reservation import ReservationManifest
from berth.api.workloads import PlainSelecting, Selecting
from berth.kube.informer import Feed
from berth.kube.paths import BERTH_API
from berth.scheduling.cluster import Cluster


def context_feeds(cluster: Cluster) -> list[Feed[Any]]:
    """List these before the pods: a pod's claim on a Reservation is judged against them."""
    catalog = cluster.ledger.catalog
    return [
        Feed(
            "/api/v1/nodes",
            NodeManifest,
            lambda node: cluster.set_node(node.metadata.name, Node.read(node)),
            lambda _, name, __: cluster.set_node(name, None),
        ),
        Feed(
            "/api/v1/namespaces",
            Object,
            lambda each: cluster.set_namespace(each.metadata.name, each.metadata.labels),
            lambda _, name, __: cluster.set_namespace(name, None),
        ),
        Feed(
            f"{BERTH_API}/reservations",
            ReservationManifest,
            cluster.reservations.observe,
            lambda _, __, uid: cluster.reservations.forget(uid),
            if_not_served="the Reservation CRD is missing; run kubectl apply --server-side -k crds",
        ),
        Feed(
            "/api/v1/services",
            PlainSelecting,
            lambda s: catalog.set_service(s.metadata.namespace, s.metadata.name, s.selector),
            lambda namespace, name, _: catalog.set_service(namespace, name, None),
        ),
        _controllers(cluster, "v1", "ReplicationController", PlainSelecting),
        _controllers(cluster, "apps/v1", "ReplicaSet", Selecting),
        _controllers(cluster, "apps/v1", "StatefulSet", Selecting),
    ]


def pod_feed(cluster: Cluster) -> Feed[PodManifest]:
    return Feed(
        "/api/v1/pods",
        PodManifest,
        lambda pod: cluster.set_pod(Pod.read(pod)),
        lambda _, __, uid: cluster.remove_pod(uid),
        field_selector=UNFINISHED,
    )


def _controllers(
    cluster: Cluster, api_version: str, kind: str, model: type[Selecting | PlainSelecting]
) -> Feed[Any]:
    selectors = cluster.ledger.catalog.controller_selectors

    def on_set(controller: Selecting | PlainSelecting) -> None:
        meta = controller.metadata
        selectors[api_version, kind, meta.namespace, meta.name] = controller.selector

    def on_delete(namespace: str, name: str, _: str) -> None:
        selectors.pop((api_version, kind, namespace, name), None)

    root = "/api" if api_version == "v1" else "/apis"
    return Feed(f"{root}/{api_version}/{kind.lower()}s", model, on_set, on_delete)
