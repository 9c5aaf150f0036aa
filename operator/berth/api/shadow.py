"""Shadow claims: allocated ResourceClaims that show held devices to other schedulers.

One has no finalizer and is reserved for nobody, so Kubernetes leaves its allocation alone, and it
goes at once when it is deleted.
"""

from typing import Any, NamedTuple
from zlib import crc32

from berth.api.devices import DEVICES_API, DeviceId, ResourceClaim
from berth.api.placeholder import HOLD_ANNOTATION, HOLDS_NAMESPACE, PLACEHOLDER_LABEL

_REQUEST = "held"


def shadow_owner(claim: ResourceClaim) -> str:
    """The scheduler name whose shadow it is; empty if it is an ordinary claim."""
    meta = claim.metadata
    return meta.labels.get(PLACEHOLDER_LABEL, "") if meta.namespace == HOLDS_NAMESPACE else ""


class Shadow(NamedTuple):
    hold: str
    devices: tuple[DeviceId, ...]
    scheduler_name: str

    @property
    def name(self) -> str:
        """An allocation cannot be changed, so other devices make another claim."""
        return f"{self.hold.replace('/', '-')}-{crc32(repr(self.devices).encode()):08x}"

    def manifest(self) -> dict[str, Any]:
        ask = {"deviceClassName": "held.berth.dev", "count": len(self.devices)}
        return {
            "apiVersion": DEVICES_API,
            "kind": "ResourceClaim",
            "metadata": {
                "name": self.name,
                "labels": {PLACEHOLDER_LABEL: self.scheduler_name},
                "annotations": {HOLD_ANNOTATION: self.hold},
            },
            "spec": {"devices": {"requests": [{"name": _REQUEST, "exactly": ask}]}},
        }

    def status(self) -> dict[str, Any]:
        results = [
            {"request": _REQUEST, "driver": driver, "pool": pool, "device": name}
            for driver, pool, name in self.devices
        ]
        return {"allocation": {"devices": {"results": results}}}
