"""Manifests for the things that a sandbox starts with."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from berth.api.node import HOSTNAME, ZONE

Manifest = dict[str, Any]


def node(name: str, allocatable: Mapping[str, str], labels: Mapping[str, str]) -> Manifest:
    room = {"pods": "110", **allocatable}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, "kubernetes.io/os": "linux", **labels},
        },
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def starter_nodes(count: int) -> list[Manifest]:
    room = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "500Gi", "nvidia.com/gpu": "8"}
    return [node(f"node-{n + 1}", room, {ZONE: f"zone-{'abc'[n % 3]}"}) for n in range(count)]


def as_list(manifests: Iterable[Manifest]) -> str:
    """What `kubectl create -f -` takes."""
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests)})
