"""The schema of a pod template inside a custom resource.

It spells out only what `kubectl apply` should check. Every other field of a pod is kept as it is,
so that a workload's template can be pasted in whole.
"""

from typing import Any

from berth.api.schema import rules


def _open(description: str, required: tuple[str, ...] = (), **fields: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "description": description,
        "x-kubernetes-preserve-unknown-fields": True,
        "properties": fields,
    } | ({"required": list(required)} if required else {})


def quantities_schema(description: str) -> dict[str, Any]:
    return {
        "type": "object",
        "description": description,
        "maxProperties": 64,
        # Left untyped: int-or-string would refuse `cpu: 0.5`, which a pod accepts.
        "additionalProperties": {
            "x-kubernetes-preserve-unknown-fields": True,
            "maxLength": 64,
            "minimum": 0,
            "not": {"enum": [True, False]},
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
        },
    }


_RESOURCES = {
    "type": "object",
    "description": "The room that is needed.",
    "properties": {
        "requests": quantities_schema("Amounts to hold, as in cpu: 500m or memory: 4Gi."),
        "limits": quantities_schema("A limit stands in for a request that is missing."),
        "claims": {
            "type": "array",
            "description": "Device claims.",
            "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        },
    },
}


_PORTS = {
    "type": "array",
    "description": "Its ports. Those with a hostPort are held.",
    "items": _open(
        "A port, as in a pod.",
        hostPort={"type": "integer", "description": "On the node.", "minimum": 0, "maximum": 65535},
    ),
}


def _containers(description: str, least: int) -> dict[str, Any]:
    return {
        "type": "array",
        "description": description,
        "minItems": least,
        "maxItems": 64,
        "items": _open(
            "A container, as in a pod. It is never run.", resources=_RESOURCES, ports=_PORTS
        ),
    }


TEMPLATE_SCHEMA = _open(
    "A pod template.",
    required=("spec",),
    spec=_open(
        "A pod spec.",
        required=("containers",),
        containers=_containers("Their requests and host ports are held.", least=1),
        initContainers=_containers("Counted as in a pod.", least=0),
        resources=_RESOURCES,
        overhead=quantities_schema("Replaced by that of the RuntimeClass, if there is one."),
        schedulerName={
            "type": "string",
            "description": "The Berth that serves this object. The default is berth.",
            "maxLength": 253,
        },
        priorityClassName={
            "type": "string",
            "description": "Gives the priority, as for a pod.",
            "maxLength": 253,
        }
        | rules(
            (
                "!self.startsWith('system-')",
                "system-* priority classes are for Kubernetes' own pods",
            )
        ),
        priority={"type": "integer", "description": "Not allowed; use priorityClassName."}
        | rules(("self == 0", "a priority cannot be given as a number; use priorityClassName")),
    ),
)
