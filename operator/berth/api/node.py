"""Nodes."""

from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Self

from berth.api.meta import Metadata
from berth.api.quantity import Resources, parse_each, to_resources
from berth.api.taints import Taint
from berth.api.wire import CACHE_SIZE, EMPTY, FrozenMap, Labels, shared, wire

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


@wire
class NodeSpec:
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


@wire
class NodeImage:
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


@wire
class NodeStatus:
    allocatable: FrozenMap[str] = EMPTY
    images: tuple[NodeImage, ...] = ()


_NO_SPEC, _NO_STATUS = NodeSpec(), NodeStatus()


@wire
class NodeManifest:
    metadata: Metadata
    spec: NodeSpec = _NO_SPEC
    status: NodeStatus = _NO_STATUS


@dataclass(frozen=True, slots=True)
class Node:
    """A node as the engine sees it. A heartbeat leaves it equal to what it was."""

    name: str
    labels: Labels
    cordoned: bool
    taints: tuple[Taint, ...]
    allocatable: Resources
    #: Bytes, by each name of each image.
    images: FrozenMap[int]

    @classmethod
    def read(cls, manifest: NodeManifest) -> Self:
        images = {
            intern(name): image.size_bytes
            for image in manifest.status.images
            for name in image.names or ()
        }
        return cls(
            name=intern(manifest.metadata.name),
            labels=FrozenMap({intern(k): intern(v) for k, v in manifest.metadata.labels.items()}),
            cordoned=manifest.spec.unschedulable,
            taints=shared(manifest.spec.taints),
            allocatable=_allocatable(manifest.status.allocatable),
            images=shared(FrozenMap(images)),
        )


@lru_cache(maxsize=CACHE_SIZE)
def _allocatable(quantities: FrozenMap[str]) -> Resources:
    return to_resources(parse_each(quantities))
