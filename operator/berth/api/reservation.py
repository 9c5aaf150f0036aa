"""The Reservation resource. `crds/` is generated from these models."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self

from pydantic import ConfigDict, Field, TypeAdapter, WithJsonSchema

from berth.api.duration import DURATION_PATTERN, parse_duration
from berth.api.meta import DEFAULT_SCHEDULER_NAME, GROUP, Metadata
from berth.api.schema import Condition, LabelSelector, Model, Timestamp, rules
from berth.api.template_schema import TEMPLATE_SCHEMA
from berth.api.wire import wire

DEFAULT_TTL = "24h"
MAX_LISTED_OWNERS = 100

#: On a pod, written with its Binding: the slot that it took.
ALLOCATED_ANNOTATION = f"{GROUP}/reservation-allocated"


class Owner(Model):
    """Pods of the Reservation's namespace that may use it."""

    label_selector: LabelSelector
    """The labels that such a pod has."""


class ReservationSpec(Model):
    """What to hold, for whom, and for how long."""

    template: Annotated[dict[str, Any], WithJsonSchema(TEMPLATE_SCHEMA)]
    """A pod template: the size, host ports and placement rules of the slot."""
    owners: list[Owner] = Field(min_length=1, max_length=32)
    """Who may use the room. A pod is an owner if any entry matches it."""
    allocate_once: bool = True
    """If true, the slot ends with its first consumer. If false, as many owners as fit share it,
    and the room returns to the slot when they end."""
    ttl: str | None = Field(
        default=None,
        max_length=32,
        json_schema_extra=rules(
            (f"self.matches(r'{DURATION_PATTERN}')", "write a duration as in 90s, 15m or 1h30m")
        ),
    )
    """How long the room is held, counted from status.availableSince, as in 90s or 1h30m. 0s is
    for ever. The default is 24h."""

    @property
    def lifetime(self) -> float | None:
        """In seconds; None is for ever."""
        return parse_duration(self.ttl or DEFAULT_TTL) or None


class Phase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"
    AVAILABLE = "Available"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class SlotState(StrEnum):
    PENDING = "Pending"
    HELD = "Held"
    SPENT = "Spent"
    RELEASED = "Released"


class SlotStatus(Model):
    """Room on one node."""

    id: int
    """The slot's number."""
    node_name: str | None = None
    """The node that it is on."""
    state: SlotState
    """Pending while it has no node, then Held. Spent once an allocateOnce slot has had its
    consumer; Released if the Reservation ended first."""


class Consumer(Model):
    """A pod that uses the Reservation."""

    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    uid: str
    """The pod's UID."""


class ReservationStatus(Model):
    """What is held, and who uses it."""

    phase: Phase = Phase.PENDING
    """Pending until placed, then Available. Succeeded when every slot is spent, and Failed when
    it has expired; those two are final."""
    node_name: str | None = None
    """The slot's node."""
    slots: list[SlotStatus] = []
    """Where the room is. Berth reads this back after a restart."""
    available_since: Timestamp | None = None
    """When the Reservation first became Available."""
    allocatable: dict[str, str] = {}
    """The room that was reserved."""
    allocated: dict[str, str] = {}
    """What its consumers request of those resources. It can exceed allocatable, because an owner
    may add the node's free room."""
    current_owners: list[Consumer] = []
    """The first 100 consumers."""
    owner_count: int = 0
    """The number of consumers."""
    conditions: list[Condition] = Field(
        default=[],
        json_schema_extra={
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
    )
    """Scheduled says whether the room was placed, and Ready whether owners can use it now."""

    @property
    def ended(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED)


class Reservation(Model):
    """Holds room on a node for pods that do not exist yet."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(oldSelf.status) || !has(oldSelf.status.availableSince)"
                " || self.spec.template == oldSelf.spec.template",
                "spec.template cannot change once the Reservation is placed; create a new one",
            )
        )
    )

    spec: ReservationSpec
    """What to hold, for whom, and for how long."""
    status: ReservationStatus | None = None
    """What is held, and who uses it."""


@wire
class ReservationManifest:
    """A stored Reservation. The spec is checked later, so that its faults can be reported on it."""

    metadata: Metadata
    spec: dict[str, Any]
    status: ReservationStatus | None = None

    @property
    def scheduler_name(self) -> str:
        pod_spec = self.spec.get("template", {}).get("spec", {})
        return str(pod_spec.get("schedulerName") or DEFAULT_SCHEDULER_NAME)


@wire
class _Allocated:
    namespace: str
    name: str
    uid: str
    slot: int


_ALLOCATED = TypeAdapter(_Allocated)


class SlotKey(NamedTuple):
    """Names a slot for good: a Reservation made anew under an old name has another UID."""

    uid: str
    slot: int

    @classmethod
    def from_annotation(cls, text: str) -> Self:
        allocated = _ALLOCATED.validate_json(text)
        return cls(allocated.uid, allocated.slot)

    def annotation(self, reservation: Metadata) -> str:
        allocated = _Allocated(reservation.namespace, reservation.name, self.uid, self.slot)
        return _ALLOCATED.dump_json(allocated).decode()
