"""Reads raw manifests."""

import re
from collections import Counter
from decimal import Decimal
from functools import cache

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_SUFFIXES = {"": 1, "m": Decimal("0.001"), "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SUFFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}


@cache
def quantity(text):
    number, suffix = re.fullmatch(r"([\d.]+(?:e\d+)?)(\D*)", str(text)).groups()
    return Decimal(number) * _SUFFIXES[suffix]


def amounts(quantities):
    return Counter({name: quantity(text) for name, text in (quantities or {}).items()})


def labels(manifest):
    return manifest.get("metadata", {}).get("labels") or {}


def name_of(manifest):
    return "/".join(filter(None, map(manifest["metadata"].get, ("namespace", "name"))))


def condition(manifest, kind):
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def requests(pod):
    def asked(container):
        resources = container.get("resources", {})
        return amounts(resources.get("limits", {}) | resources.get("requests", {}))

    spec = pod["spec"]
    sidecars, peak = Counter(), Counter()
    for each in spec.get("initContainers", ()):
        peak |= sidecars + asked(each)
        if each.get("restartPolicy") == "Always":
            sidecars += asked(each)
    total = peak | sum(map(asked, spec["containers"]), sidecars)
    for name, amount in amounts(spec.get("resources", {}).get("requests")).items():
        total[name] = amount
    return total + amounts(spec.get("overhead")) + Counter(pods=1)


def host_ports(pod):
    spec = pod["spec"]
    sidecars = [c for c in spec.get("initContainers", ()) if c.get("restartPolicy") == "Always"]
    return [
        (port.get("protocol", "TCP"), port["hostPort"], port.get("hostIP") or "0.0.0.0")
        for container in spec["containers"] + sidecars
        for port in container.get("ports", ())
        if port.get("hostPort")
    ]


def required_terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])


def meets(expression, found):
    value, values = found.get(expression["key"]), expression.get("values", ())
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return (value or "").isdigit() and int(value) > int(values[0])
        case "Lt":
            return (value or "").isdigit() and int(value) < int(values[0])


def selects(selector, found):
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= found.items()
        and all(meets(each, found) for each in selector.get("matchExpressions", ()))
    )


def is_placeholder(pod):
    return pod["metadata"].get("namespace") == "berth-holds"


def is_guard(taint):
    return taint["key"].startswith("guard.berth.dev/")
