"""Turns a pod template into the pod that the API server and its admission would make of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from berth.api.admission import Admission
from berth.api.demand import container_total, is_pod_level
from berth.api.meta import DEFAULT_SCHEDULER_NAME, Metadata
from berth.api.placeholder import PRIORITY_CLASS
from berth.api.pod import Pod
from berth.api.pod_manifest import Container, PodManifest, PodSpec, ResourceRequirements
from berth.api.quantity import CPU, MEMORY, PODS, Resources, is_extended, parse_each, to_resources
from berth.api.taints import Toleration
from berth.api.template_checks import mistakes
from berth.api.wire import EMPTY, FrozenMap, Labels, describe, without_nulls

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_MANIFEST = TypeAdapter(PodManifest)


class Template(NamedTuple):
    stand_in: Pod
    limits: Resources
    #: The ResourceQuota scopes that it is in. The value of `PriorityClass` is the class's name.
    scopes: Labels
    #: Whether it requests a number of `pods`, as only a template can.
    counts_pods: bool
    #: Why admission would refuse such a pod; empty if it would not.
    refusal: str


def read_template(template: dict[str, Any], holder: Metadata, admission: Admission) -> Template:
    """The stand-in takes the holder's name, UID and labels. Raises ValueError if malformed."""
    written = without_nulls(template)
    try:
        manifest = _MANIFEST.validate_python(written)
    except ValueError as error:
        raise ValueError(f"spec.template.{describe(error)}") from error
    for mistake in mistakes(written["spec"], manifest.spec):
        raise ValueError(f"spec.template.spec.{mistake}")
    if manifest.metadata.namespace not in ("", holder.namespace):
        raise ValueError("spec.template.metadata.namespace: put the Reservation itself there")
    spec = _with_defaults(manifest.spec, holder.namespace, admission)
    spec = _with_classes(spec, admission)
    labels = FrozenMap(manifest.metadata.labels | holder.labels)
    metadata = Metadata(holder.name, holder.namespace, holder.uid, labels=labels)
    stand_in = Pod.read(PodManifest(spec, metadata), stands_in=True)
    return Template(
        stand_in,
        limits=to_resources(_limits(spec)),
        scopes=scopes_of(stand_in),
        counts_pods=any(PODS in each.resources.requests for each in spec.containers),
        refusal=next(_refusals(spec, stand_in, admission), ""),
    )


def blank_stand_in(namespace: str, name: str, requests: Resources) -> Pod:
    """Room, and nothing else."""
    pod = Pod.read(PodManifest(PodSpec(), Metadata(name, namespace)), stands_in=True)
    scored = FrozenMap({name: requests[name] for name in (CPU, MEMORY) if name in requests})
    return replace(pod, requests=FrozenMap({PODS: 1} | requests), scoring_requests=scored)


def _with_defaults(spec: PodSpec, namespace: str, admission: Admission) -> PodSpec:
    def defaulted(container: Container) -> Container:
        limits = dict(container.resources.limits)
        requests = limits | container.resources.requests
        for item in admission.limits(namespace, "Container"):
            limits, requests = item.default | limits, item.default_request | requests
        ports = container.ports
        if spec.host_network:
            ports = tuple(replace(p, host_port=p.host_port or p.container_port) for p in ports)
        resources = ResourceRequirements(FrozenMap(requests), FrozenMap(limits))
        return replace(container, resources=resources, ports=ports)

    spec = replace(
        spec,
        containers=tuple(map(defaulted, spec.containers)),
        init_containers=tuple(map(defaulted, spec.init_containers)),
        scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER_NAME,
    )
    requested = _total(spec, "requests")
    # Nodes with GPUs and the like are often tainted with the resource's name.
    tolerations = (
        Toleration(name, "Exists", effect="NoSchedule") for name in requested if is_extended(name)
    )
    spec = replace(spec, tolerations=(*spec.tolerations, *tolerations))
    if not spec.resources.limits:
        return spec
    # Huge pages cannot be overcommitted, so their request is always the limit.
    from_containers = {
        name: f"{amount}m"
        for name, amount in requested.items()
        if is_pod_level(name) and not name.startswith("hugepages-")
    }
    requests = FrozenMap(spec.resources.limits | from_containers | spec.resources.requests)
    return replace(spec, resources=ResourceRequirements(requests, spec.resources.limits))


def _with_classes(spec: PodSpec, admission: Admission) -> PodSpec:
    spec = replace(spec, priority=0)  # Nobody may pick a number.
    if priority := admission.priority_class(spec.priority_class_name):
        spec = replace(
            spec,
            priority=priority.value,
            priority_class_name=priority.metadata.name,
            preemption_policy=spec.preemption_policy or priority.preemption_policy,
        )
        if priority.preemption_policy == "Never":
            spec = replace(spec, preemption_policy="Never")
    if runtime := admission.runtime_class(spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=runtime.overhead.pod_fixed,
            node_selector=FrozenMap(spec.node_selector | runtime.scheduling.node_selector),
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    return spec


def _total(spec: PodSpec, part: str) -> dict[str, int]:
    """The containers' `requests` or `limits`, in thousandths."""
    return container_total(
        spec.containers, spec.init_containers, lambda c: parse_each(getattr(c.resources, part))
    )


def _limits(spec: PodSpec) -> dict[str, int]:
    overhead = parse_each(spec.overhead)
    limits = _total(spec, "limits") | parse_each(spec.resources.limits)
    return {name: amount + overhead.get(name, 0) for name, amount in limits.items()}


def scopes_of(pod: Pod) -> Labels:
    """The ResourceQuota scopes that a pod is in."""
    best_effort = pod.requests.keys().isdisjoint((CPU, MEMORY))
    scopes = {
        "BestEffort" if best_effort else "NotBestEffort": "",
        "Terminating" if pod.lifetime else "NotTerminating": "",
    }
    if pod.priority_class:
        scopes["PriorityClass"] = pod.priority_class
    if any(t.peers.namespace_selector or t.peers.namespaces != {pod.namespace} for t in pod.terms):
        scopes["CrossNamespacePodAffinity"] = ""
    return FrozenMap(scopes)


def _refusals(spec: PodSpec, pod: Pod, admission: Admission) -> Iterator[str]:
    namespace = pod.namespace
    level = admission.namespace_labels.get(namespace, EMPTY).get(_POD_SECURITY, "privileged")
    if pod.ports and level != "privileged":
        yield f"the namespace's Pod Security level, {level}, forbids host ports"
    containers = [each.resources for each in spec.containers + spec.init_containers]
    for quantities in (*(each.requests for each in containers), spec.resources.requests):
        for name, amount in parse_each(quantities).items():
            if amount < 0:
                yield f"the request for {name} is negative"
    if spec.priority_class_name.startswith("system-"):
        yield "system-* priority classes are for Kubernetes' own pods; choose another"
    if spec.priority_class_name == PRIORITY_CLASS:
        yield f"the PriorityClass {PRIORITY_CLASS} is only for Berth's placeholders"
    if spec.priority_class_name and not admission.priority_class(spec.priority_class_name):
        yield f'there is no PriorityClass "{spec.priority_class_name}"'
    if spec.runtime_class_name and not admission.runtime_class(spec.runtime_class_name):
        yield f'there is no RuntimeClass "{spec.runtime_class_name}"'
    whole_pod = _total(spec, "requests") | parse_each(spec.resources.requests)
    sizes = {"Container": [parse_each(each.requests) for each in containers], "Pod": [whole_pod]}
    for kind, parts in sizes.items():
        for item in admission.limits(namespace, kind):
            for name, most in parse_each(item.max).items():
                if any(part.get(name, 0) > most for part in parts):
                    yield f"a LimitRange allows a {kind} at most {item.max[name]} of {name}"
