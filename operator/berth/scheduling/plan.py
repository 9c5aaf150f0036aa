"""What a cycle has decided, and now asks the outside world to do."""

from dataclasses import dataclass, field
from typing import NamedTuple

from berth.api.pod import Pod
from berth.scheduling.attempt import Spot
from berth.scheduling.diagnosis import Diagnosis


class Bind(NamedTuple):
    """The pod is already assumed to be there. Tell the engine if it does not come about."""

    pod: Pod
    spot: Spot
    annotations: dict[str, str]
    #: `Cluster.surprises` when this was decided.
    as_of: int


class Wait(NamedTuple):
    pod: Pod
    diagnosis: Diagnosis


@dataclass(slots=True)
class Plan:
    binds: list[Bind] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    #: Pods whose turn came while they were being deleted.
    skipped: list[Pod] = field(default_factory=list)
    #: Faults in a rule, each of which cost one unit its attempt.
    errors: list[tuple[Pod, Exception]] = field(default_factory=list)
    #: The time slice ran out, so more units may be ready.
    unfinished: bool = False
