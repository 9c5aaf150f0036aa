"""Manifests of volumes and devices, in a line each."""

from tests import builders as make

CSI = "disk.example.com"
GPU_DRIVER = "gpu.example.com"
_STORAGE, _DRA = "storage.k8s.io/v1", "resource.k8s.io/v1"


def _object(version, kind, name, **parts):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | parts


def storage_class(name="late", provisioner=CSI, mode="WaitForFirstConsumer", **fields):
    return _object(
        _STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields
    )


def reaching(key, *values):
    requirement = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}


def volume(name, size="1Gi", *, on=None, kind="late", modes=("ReadWriteOnce",), **spec):
    """`on` is the one node that reaches it."""
    spec = {
        "capacity": {"storage": size},
        "accessModes": list(modes),
        "storageClassName": kind,
        "csi": {"driver": CSI, "volumeHandle": name},
    } | spec
    if on:
        spec["nodeAffinity"] = {"required": reaching(make.HOST, on)}
    return _object("v1", "PersistentVolume", name, spec=spec, status={"phase": "Available"})


def volume_claim(name, size="1Gi", *, kind="late", modes=("ReadWriteOnce",), **spec):
    spec |= {
        "accessModes": list(modes),
        "storageClassName": kind,
        "resources": {"requests": {"storage": size}},
    }
    return _object("v1", "PersistentVolumeClaim", name, spec=spec)


def bound_claim(name, *, namespace="default", modes=("ReadWriteOnce",), **rest):
    """A volume and its claim, both of that name."""
    reference = {"namespace": namespace, "name": name}
    claim = volume_claim(name, modes=modes, volumeName=name)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [volume(name, modes=modes, claimRef=reference, **rest), claim]


def mounting(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def csi_node(node, count):
    driver = {"name": CSI, "nodeID": node, "allocatable": {"count": count}}
    return _object(_STORAGE, "CSINode", node, spec={"drivers": [driver]})


def device_class(name="gpu", driver=GPU_DRIVER, **spec):
    selectors = cel(f'device.driver == "{driver}"')
    return _object(_DRA, "DeviceClass", name, spec={"selectors": selectors} | spec)


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device(name, memory=None, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in attributes.items()}
    capacity = {"memory": {"value": memory}} if memory else {}
    return {"name": name, "attributes": typed, "capacity": capacity}


def resource_slice(node, devices, driver=GPU_DRIVER, **spec):
    """`devices` may be a number. They are then named after the node: n0-0, n0-1."""
    if isinstance(devices, int):
        devices = [device(f"{node}-{number}") for number in range(devices)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool, "nodeName": node, "devices": devices} | spec
    return _object(_DRA, "ResourceSlice", f"{node}-{driver}", spec=spec)


def ask(count=1, *expressions, kind="gpu", **fields):
    """A count of None asks for all."""
    amount = {"count": count} if count else {"allocationMode": "All"}
    return {"deviceClassName": kind, "selectors": cel(*expressions)} | amount | fields


def _devices(asks, fields):
    """A list among the asks is a firstAvailable."""
    requests = [
        {"name": f"r{number}"}
        | (
            {"firstAvailable": [{"name": f"a{n}"} | one for n, one in enumerate(each)]}
            if isinstance(each, list)
            else {"exactly": each}
        )
        for number, each in enumerate(asks or [ask()])
    ]
    return {"devices": {"requests": requests} | fields}


def device_claim(name, *asks, **fields):
    return _object(_DRA, "ResourceClaim", name, spec=_devices(asks, fields))


def claim_template(name, *asks, **fields):
    return _object(_DRA, "ResourceClaimTemplate", name, spec={"spec": _devices(asks, fields)})


def claiming(*claims):
    return [{"name": each, "resourceClaimName": each} for each in claims]


def claiming_from(template):
    return [{"name": "own", "resourceClaimTemplateName": template}]


def device_pod(name, *asks, cpu=None, **rest):
    """A claim and its pod, both of that name."""
    return [device_claim(name, *asks), make.pod(name, cpu, resourceClaims=claiming(name), **rest)]
