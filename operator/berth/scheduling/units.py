"""A unit is what is placed whole or not at all."""

from dataclasses import dataclass

from berth.api.pod import Pod
from berth.scheduling.profile import Profile


@dataclass(slots=True)
class LonePod:
    pod: Pod
    profile: Profile


@dataclass(slots=True)
class Slots:
    """The slots of one Reservation that have no node."""

    #: The stand-in that all of them share. Its UID is the Reservation's.
    pod: Pod
    profile: Profile


Unit = LonePod | Slots
