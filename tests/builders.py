"""Manifests in a line each, for the tests and the benchmarks."""

from berth.sandbox import objects

PAUSE = "registry.k8s.io/pause:3.10"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, cpu=16, memory="64Gi", *, labels=None, zone=None, room=None, images=(), **spec):
    labels = ({ZONE: zone} if zone else {}) | (labels or {})
    room = {"cpu": cpu, "memory": memory} | (room or {})
    manifest = objects.node(name, {key: str(amount) for key, amount in room.items()}, labels)
    manifest["spec"] = spec
    manifest["status"]["images"] = [{"names": [n], "sizeBytes": size} for n, size in images]
    return manifest


def container(name="main", cpu=None, memory=None, *, requests=None, port=None, **fields):
    amounts = {"cpu": cpu, "memory": memory} | (requests or {})
    amounts = {key: str(amount) for key, amount in amounts.items() if amount is not None}
    limits = {key: amount for key, amount in amounts.items() if "/" in key}
    ports = [{"containerPort": port, "hostPort": port}] if port else []
    resources = {"requests": amounts, "limits": limits}
    return {"name": name, "image": PAUSE, "resources": resources, "ports": ports} | fields


def template(cpu=None, memory=None, *, labels=None, requests=None, port=None, **spec):
    defaults = {
        "schedulerName": "berth",
        "terminationGracePeriodSeconds": 0,
        "containers": [container("main", cpu, memory, requests=requests, port=port)],
    }
    return {"metadata": {"labels": labels or {}}, "spec": defaults | spec}


def pod(name, cpu=None, memory=None, *, namespace=None, annotations=None, owner=None, **rest):
    manifest = {"apiVersion": "v1", "kind": "Pod"} | template(cpu, memory, **rest)
    manifest["metadata"] |= _metadata(name, namespace, annotations=annotations or {})
    if owner:
        manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return manifest


def reservation(name, cpu=None, memory=None, *, app="web", namespace=None, slot=None, **spec):
    """Its owners are the pods labelled `app`. `slot` adds to the template."""
    defaults = {
        "template": template(cpu, memory, **(slot or {})),
        "owners": [{"labelSelector": select(app=app)}],
    }
    return {
        "apiVersion": "berth.dev/v1alpha1",
        "kind": "Reservation",
        "metadata": _metadata(name, namespace),
        "spec": defaults | spec,
    }


def pod_group(name, least, *, community=False, **spec):
    version = "scheduling.x-k8s.io/v1alpha1" if community else "berth.dev/v1alpha1"
    identity = {"apiVersion": version, "kind": "PodGroup", "metadata": {"name": name}}
    return identity | {"spec": {"minMember": least} | spec}


def member_of(group, *, community=False):
    return {f"{'scheduling.x-k8s.io' if community else 'berth.dev'}/pod-group": group}


def members(group, count, cpu=4, *, first=0, community=False, labels=None, **rest):
    labels = member_of(group, community=community) | (labels or {})
    return [pod(f"{group}-{n}", cpu, labels=labels, **rest) for n in range(first, first + count)]


def gang(name, count, cpu=4, *, least=None, group=None, **rest):
    """A PodGroup and its members. `group` adds to its spec."""
    community = rest.get("community", False)
    head = pod_group(name, least or count, community=community, **(group or {}))
    return [head, *members(name, count, cpu, **rest)]


def job(name, pods, cpu=4, *, labels=None, **rest):
    spec = {"parallelism": pods, "completions": pods}
    spec["template"] = template(cpu, labels=labels, restartPolicy="Never", **rest)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def budget(name, labels, allowed=None, **spec):
    identity = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
    }
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return identity | {"spec": {"selector": select(**labels)} | spec} | status


def small_nodes(count, cpu=4):
    return [node(f"n{number}", cpu) for number in range(count)]


def racks(**sizes):
    """`a1=2` is two nodes of 4 CPUs in rack a1 of zone a."""
    return [
        node(f"{rack}-{number}", 4, zone=rack[0], labels={"rack": rack})
        for rack, size in sizes.items()
        for number in range(size)
    ]


def deployment(name, replicas, cpu=None, *, labels=None, **rest):
    spec = {
        "replicas": replicas,
        "selector": select(app=name),
        "template": template(cpu, labels={"app": name} | (labels or {}), **rest),
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def namespace(name, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def service_account(namespace):
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": _metadata("default", namespace),
    }


def priority_class(name, value, **fields):
    identity = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return identity | {"metadata": {"name": name}, "value": value} | fields


def runtime_class(name, overhead, **fields):
    identity = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": name}
    return identity | {"metadata": {"name": name}, "overhead": {"podFixed": overhead}} | fields


def quota(hard, used=None, **spec):
    identity = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    counted = {"status": {"used": dict.fromkeys(hard, "0") | (used or {})}}
    return identity | {"spec": {"hard": hard} | spec} | counted


def limit_range(**item):
    identity = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}}
    return identity | {"spec": {"limits": [{"type": "Container"} | item]}}


def select(**labels):
    return {"matchLabels": labels}


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": select(**labels)}


def together(key, **labels):
    return {"podAffinity": {REQUIRED: [term(key, **labels)]}}


def apart(key, **labels):
    return {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}


def spread(key, app, skew=1, when="DoNotSchedule", **fields):
    return [term(key, app=app) | {"maxSkew": skew, "whenUnsatisfiable": when} | fields]


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def _metadata(name, namespace, **fields):
    return {"name": name} | ({"namespace": namespace} if namespace else {}) | fields


def movement(name="m", *pods, namespace="default", **spec):
    """Each of `pods` is a name, or a name and the node that it is to go to."""
    pairs = (each if isinstance(each, tuple) else (each,) for each in pods)
    listed = [
        {"namespace": namespace} | dict(zip(("name", "toNode"), p, strict=False)) for p in pairs
    ]
    identity = {"apiVersion": "berth.dev/v1alpha1", "kind": "Movement", "metadata": {"name": name}}
    return identity | {"spec": ({"pods": listed} if listed else {}) | spec}
