"""A pod as the engine sees it: flat, small, and sharing its parts with its replicas."""

from dataclasses import dataclass
from sys import intern
from typing import Self

from berth.api.affinity import NodeAffinity, Spread, Term, compile_spread, compile_terms
from berth.api.demand import HostPort, demand_of
from berth.api.meta import GROUP, OwnerReference
from berth.api.pod_manifest import PodCondition, PodManifest
from berth.api.quantity import Resources
from berth.api.taints import Toleration
from berth.api.wire import EMPTY, FrozenMap, Labels, shared

#: Field selector for the pods that hold anything. Under it, finishing looks like deletion.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass(slots=True)  # Never changed once made; `frozen` would triple the cost of making one.
class Pod:
    uid: str
    namespace: str
    name: str
    resource_version: str
    generation: int
    labels: Labels
    #: Once the pod is bound, only Berth's own are kept.
    annotations: Labels
    controller: OwnerReference | None
    terminating: bool

    scheduler_name: str
    gates: tuple[str, ...]
    priority: int
    may_preempt: bool

    requests: Resources
    scoring_requests: Resources
    ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    #: Names of the volumes that only some nodes can serve.
    volumes: tuple[str, ...]
    device_claims: tuple[str, ...]

    node_name: str
    node_selector: Labels
    node_affinity: NodeAffinity | None
    tolerations: tuple[Toleration, ...]
    terms: tuple[Term, ...]
    spread: tuple[Spread, ...]

    nominated_node: str
    #: The `PodScheduled` condition, while the pod is unbound.
    condition: PodCondition | None

    @classmethod
    def read(cls, manifest: PodManifest, *, admitted: bool = True) -> Self:
        """`admitted` is false for a manifest that has not passed through the API server."""
        meta, spec, status = manifest.metadata, manifest.spec, manifest.status
        namespace = intern(meta.namespace)
        labels = shared(meta.labels)
        annotations = meta.annotations
        if spec.node_name and annotations:
            ours = {k: v for k, v in annotations.items() if k.startswith(f"{GROUP}/")}
            annotations = FrozenMap(ours)
        affinity, constraints = spec.affinity, spec.topology_spread_constraints
        demand = demand_of(manifest)
        return cls(
            uid=meta.uid,
            namespace=namespace,
            name=meta.name,
            resource_version=meta.resource_version,
            generation=meta.generation,
            labels=labels,
            annotations=annotations or EMPTY,
            controller=shared(meta.controller) if meta.owner_references else None,
            terminating=meta.deletion_timestamp is not None,
            scheduler_name=intern(spec.scheduler_name),
            gates=tuple([gate.name for gate in spec.scheduling_gates]),
            priority=spec.priority,
            may_preempt=spec.preemption_policy != "Never",
            requests=demand.requests,
            scoring_requests=demand.scoring_requests,
            ports=demand.ports,
            images=demand.images,
            volumes=tuple([each.name for each in spec.volumes if each.constrains_placement]),
            device_claims=tuple([claim.name for claim in spec.resource_claims]),
            node_name=intern(spec.node_name),
            node_selector=shared(spec.node_selector) if spec.node_selector else EMPTY,
            node_affinity=shared(affinity.node_affinity) if affinity else None,
            tolerations=shared(spec.tolerations),
            terms=compile_terms(affinity, namespace, None if admitted else labels)
            if affinity
            else (),
            spread=compile_spread(constraints, labels) if constraints else (),
            nominated_node=status.nominated_node_name,
            condition=None if spec.node_name else status.condition("PodScheduled"),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"
