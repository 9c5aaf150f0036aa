"""One Reservation as the engine knows it: the stored object, and what has been decided since."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from berth.api.pod import Pod
from berth.api.reservation import (
    ReservationManifest,
    ReservationSpec,
    ReservationStatus,
    SlotKey,
    SlotState,
)
from berth.api.template import read_template
from berth.scheduling.diagnosis import Diagnosis
from berth.scheduling.owners import ReservationOwners


class Terms(NamedTuple):
    """A spec, checked and compiled."""

    spec: ReservationSpec
    stand_in: Pod
    owners: ReservationOwners

    @classmethod
    def read(cls, manifest: ReservationManifest) -> Self:
        meta, spec = manifest.metadata, ReservationSpec.model_validate(manifest.spec)
        stand_in = read_template(
            spec.template, namespace=meta.namespace, name=meta.name, uid=meta.uid
        )
        return cls(spec, stand_in, ReservationOwners.of(meta.namespace, spec.owners))


@dataclass(slots=True)
class Slot:
    key: SlotKey
    node: str | None = None
    spent: bool = False
    #: The node on which the stored status says that it is held.
    recorded_node: str | None = None


@dataclass(slots=True)
class Booking:
    manifest: ReservationManifest
    #: From the latest spec that made sense, so that a bad edit drops nothing.
    terms: Terms | None = None
    #: What is wrong with the present spec, if anything.
    fault: str = ""
    slots: dict[int, Slot] = field(default_factory=dict)
    available_since: float | None = None
    expired: bool = False
    #: Why the slots that have no node have none.
    diagnosis: Diagnosis | None = None

    @classmethod
    def resume(cls, manifest: ReservationManifest) -> Self:
        """Take up a Reservation where its status left off."""
        booking = cls(manifest)
        status, uid = booking.stored, booking.uid
        if status.available_since:
            booking.available_since = datetime.fromisoformat(status.available_since).timestamp()
        booking.slots = {
            each.id: Slot(SlotKey(uid, each.id), each.node_name, each.state is SlotState.SPENT)
            for each in status.slots
        } or {0: Slot(SlotKey(uid, 0))}
        return booking

    @property
    def uid(self) -> str:
        return self.manifest.metadata.uid

    @property
    def stored(self) -> ReservationStatus:
        return self.manifest.status or _NO_STATUS

    @property
    def deadline(self) -> float | None:
        lifetime = self.terms and self.terms.spec.lifetime
        if lifetime is None or self.available_since is None:
            return None
        return self.available_since + lifetime

    def unplaced(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.node is None and not slot.spent]


_NO_STATUS = ReservationStatus()
