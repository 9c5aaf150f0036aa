"""Turns a pod template into the pod that the API server would make of it."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from berth.api.demand import container_total, is_pod_level
from berth.api.meta import DEFAULT_SCHEDULER_NAME
from berth.api.pod import Pod
from berth.api.pod_manifest import Container, PodManifest, PodSpec, ResourceRequirements
from berth.api.quantity import parse_each
from berth.api.wire import FrozenMap

_MANIFEST = TypeAdapter(PodManifest)


def read_template(template: dict[str, Any], *, namespace: str, name: str, uid: str) -> Pod:
    """Raises ValueError if the API server would not accept such a pod's requests."""
    manifest = _MANIFEST.validate_python(_without_nulls(template))
    spec = manifest.spec
    if not spec.containers:
        raise ValueError("spec.containers: at least one container is needed")
    spec = replace(
        spec,
        containers=tuple(_defaulted(each, spec) for each in spec.containers),
        init_containers=tuple(_defaulted(each, spec) for each in spec.init_containers),
        scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER_NAME,
        priority=0,  # Admission sets it from the PriorityClass; nobody may pick a number.
    )
    spec = replace(spec, resources=_pod_level_defaults(spec))
    _refuse_negative(spec)
    metadata = replace(manifest.metadata, namespace=namespace, name=name, uid=uid)
    return Pod.read(PodManifest(spec, metadata), admitted=False)


def _without_nulls(value: Any) -> Any:
    """To Kubernetes a null field is an absent one."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _defaulted(container: Container, spec: PodSpec) -> Container:
    limits, requests = container.resources.limits, container.resources.requests
    ports = container.ports
    if spec.host_network:
        ports = tuple(replace(p, host_port=p.host_port or p.container_port) for p in ports)
    resources = ResourceRequirements(FrozenMap(limits | requests), limits)
    return replace(container, resources=resources, ports=ports)


def _pod_level_defaults(spec: PodSpec) -> ResourceRequirements:
    limits = spec.resources.limits
    if not limits:
        return spec.resources
    total = container_total(
        spec.containers, spec.init_containers, lambda each: parse_each(each.resources.requests)
    )
    # Huge pages cannot be overcommitted, so their request is always the limit.
    from_containers = {
        name: f"{amount}m"
        for name, amount in total.items()
        if is_pod_level(name) and not name.startswith("hugepages-")
    }
    requests = limits | from_containers | spec.resources.requests
    return ResourceRequirements(FrozenMap(requests), limits)


def _refuse_negative(spec: PodSpec) -> None:
    parts = [each.resources.requests for each in spec.containers + spec.init_containers]
    for quantities in (*parts, spec.resources.requests, spec.overhead):
        for name, amount in parse_each(quantities).items():
            if amount < 0:
                raise ValueError(f"the request for {name} is negative")
