"""Catches in a template what the API server would refuse in a pod, where it bears on placement.

A misspelt field or value would otherwise be passed over, and room held in the wrong place.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import TypeAdapter

from berth.api.affinity import Affinity, TopologySpreadConstraint
from berth.api.pod_manifest import PodClaim, PodSpec
from berth.api.quantity import parse_each
from berth.api.selectors import LabelSelector
from berth.api.taints import HARD_EFFECTS, SOFT_EFFECTS, Toleration
from berth.api.wire import describe

_POD_FIELDS = """
    activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers
    hostname hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead
    preemptionPolicy priority priorityClassName readinessGates resourceClaims resources
    restartPolicy runtimeClassName schedulerName schedulingGates securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes
"""
_CONTAINER_FIELDS = """
    args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports
    readinessProbe resizePolicy resources restartPolicy restartPolicyRules securityContext
    startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
    volumeMounts workingDir
"""
_VOLUME_FIELDS = """
    awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir
    ephemeral fc flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi name
    nfs persistentVolumeClaim photonPersistentDisk portworxVolume projected quobyte rbd scaleIO
    secret storageos vsphereVolume
"""
_PORT_FIELDS = "containerPort hostIP hostPort name protocol"
_REQUIREMENTS_FIELDS = "claims limits requests"
_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")
_POLICIES = ("Honor", "Ignore")

_WHOLLY_READ: dict[str, TypeAdapter[Any]] = {
    "affinity": TypeAdapter(Affinity),
    "topologySpreadConstraints": TypeAdapter(list[TopologySpreadConstraint]),
    "tolerations": TypeAdapter(list[Toleration]),
    "resourceClaims": TypeAdapter(list[PodClaim]),
}


def mistakes(written: dict[str, Any], spec: PodSpec) -> Iterator[str]:
    """`spec` is what was read from `written`. Each mistake begins with its path inside the spec."""
    yield from unknown_fields(written, _POD_FIELDS, "", "a pod")
    yield from unknown_fields(written.get("resources", {}), _REQUIREMENTS_FIELDS, "resources.")
    for volume in written.get("volumes", ()):
        yield from unknown_fields(volume, _VOLUME_FIELDS, "volumes.", "a volume")
    for kind in ("containers", "initContainers"):
        for container in written.get(kind, ()):
            yield from unknown_fields(container, _CONTAINER_FIELDS, f"{kind}.", "a container")
            asked = container.get("resources", {})
            yield from unknown_fields(asked, _REQUIREMENTS_FIELDS, f"{kind}.resources.")
            for port in container.get("ports", ()):
                yield from unknown_fields(port, _PORT_FIELDS, f"{kind}.ports.", "a port")
    for name in _WHOLLY_READ.keys() & written.keys():
        try:
            _WHOLLY_READ[name].validate_python(written[name], extra="forbid")
        except ValueError as error:
            yield f"{name}.{describe(error)}"

    for resources in (
        spec.resources,
        *(c.resources for c in spec.containers + spec.init_containers),
    ):
        for name, amount in parse_each(resources.limits | resources.requests).items():
            if amount < 0:
                yield f"containers.resources: the amount of {name} is negative"
        for name in (*resources.requests, *resources.limits):
            if "/" not in name and name not in _RESOURCES and not name.startswith("hugepages-"):
                yield f"containers.resources: {name} is no resource; write cpu, or example.com/name"
    for toleration in spec.tolerations:
        if toleration.operator not in ("", "Equal", "Exists"):
            yield "tolerations: the operator must be Equal or Exists"
        if toleration.effect not in ("", *HARD_EFFECTS, *SOFT_EFFECTS):
            yield "tolerations: the effect must be NoSchedule, NoExecute or PreferNoSchedule"
    for each in spec.topology_spread_constraints:
        if each.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
            yield "topologySpreadConstraints: whenUnsatisfiable is DoNotSchedule or ScheduleAnyway"
        if not {each.node_affinity_policy, each.node_taints_policy} <= set(_POLICIES):
            yield "topologySpreadConstraints: a policy must be Honor or Ignore"
        if (
            not 1
            <= min(each.max_skew, each.min_domains)
            <= max(each.max_skew, each.min_domains)
            < 2**31
        ):
            yield "topologySpreadConstraints: maxSkew and minDomains must be at least 1"
        yield from _in_selectors("topologySpreadConstraints", each.label_selector)
    if spec.affinity:
        yield from _in_affinity(spec.affinity)


def unknown_fields(
    written: dict[str, Any], known: str, path: str, holder: str = "it"
) -> Iterator[str]:
    """`known` are names with spaces between them."""
    for name in sorted(written.keys() - set(known.split())):
        likely = get_close_matches(name[:64], known.split(), n=1)
        hint = f"; did you mean {likely[0]}?" if likely else ""
        yield f"{path}{name[:64]}: {holder} has no such field{hint}"


def _in_affinity(affinity: Affinity) -> Iterator[str]:
    weights = []
    if nodes := affinity.node_affinity:
        weights += [each.weight for each in nodes.preferred]
        for term in nodes.required.node_selector_terms if nodes.required else ():
            if not term.can_match:
                yield "affinity.nodeAffinity: a term is empty or malformed"
    for rules in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        weights += [each.weight for each in rules.preferred]
        for pods in (*rules.required, *(each.pod_affinity_term for each in rules.preferred)):
            yield from _in_selectors("affinity", pods.label_selector, pods.namespace_selector)
    if not all(1 <= weight <= 100 for weight in weights):
        yield "affinity: a weight must be from 1 to 100"


def _in_selectors(path: str, *selectors: LabelSelector | None) -> Iterator[str]:
    for selector in filter(None, selectors):
        for each in selector.match_expressions:
            if each.operator in ("Gt", "Lt") or not each.well_formed:
                yield f"{path}: use In or NotIn with values, or Exists or DoesNotExist with none"
