"""What a rule is: a `Plugin` with the methods of one or more of the protocols below.

A rule judges all nodes at once. It reads the `View` and changes nothing, does no I/O, and gives
the same answer for the same pod and ledger.
"""

from collections.abc import Callable, Iterable
from enum import IntFlag, auto
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

from berth.api.config import Settings
from berth.api.pod import Pod
from berth.ledger.table import Floats, Ints, Mask
from berth.ledger.view import View

MAX_SCORE = 100

#: The one `PodScheduled` reason that makes an autoscaler add nodes.
UNSCHEDULABLE = "Unschedulable"


class Change(IntFlag):
    """What can happen in a cluster to make a rejected pod worth trying again."""

    NOTHING = 0
    NODE_ADDED = auto()
    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    #: Taints or the cordon.
    NODE_TAINTS = auto()
    #: A pod or hold went or shrank, or a node grew.
    ROOM_FREED = auto()
    #: A pod or hold was placed, removed or relabelled, or began to terminate.
    NEIGHBOURS = auto()
    NAMESPACE_LABELS = auto()
    #: A hold began to take consumers, or its owners changed.
    HOLD_OPENED = auto()


class Plugin:
    name: ClassVar[str]
    #: The fields of `Pod` that it reads. Pods that agree on all such fields have one shape, and
    #: share answers; a waiting pod is tried again when one of them is edited.
    reads: ClassVar[tuple[str, ...]] = ()
    #: What could turn its "no" into a "yes", besides a new node.
    wakes_on: ClassVar[Change] = Change.NOTHING
    default_weight: ClassVar[int] = 1
    #: The model of its `args` in the configuration.
    Args: ClassVar[type[Settings]] = Settings

    def __init__(self, args: Settings) -> None:
        pass


class Rejection(NamedTuple):
    nodes: Mask
    reason: str
    #: Whether evicting pods from such a node could help.
    curable: bool = False


class Check(NamedTuple):
    """One condition. A node is blamed for the first that it fails."""

    passes: Mask
    #: A function where reasons differ by node. It is called only if no node is left for the pod.
    reason: str | Callable[[], Iterable[Rejection]]
    curable: bool = False
    #: True if it judges free room. A pod that draws on a hold faces `HoldFilter` in its place.
    waived_in_hold: bool = False


class Refusal(Exception):
    """Raised by a rule to reject the pod itself, whatever the node."""

    def __init__(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        super().__init__(message)
        #: Give another reason if new nodes would not help, so that none are bought.
        self.reason = reason


@runtime_checkable
class Gate(Protocol):
    def holds_back(self, pod: Pod) -> bool:
        """Whether to keep the pod out of the queue, with no attempt, event or status."""


@runtime_checkable
class PreFilter(Protocol):
    def pre_filter(self, pod: Pod, view: View) -> Iterable[Check]:
        """Like `filter`, but ahead of every plugin's `filter`."""


@runtime_checkable
class Filter(Protocol):
    def filter(self, pod: Pod, view: View) -> Iterable[Check]:
        """Yield the conditions that this pod puts on nodes, if any."""


@runtime_checkable
class Scorer(Protocol):
    def score(self, pod: Pod, view: View, rows: Ints) -> Floats | None:
        """Give each feasible node 0 to 100, or return None if all would be equal."""


@runtime_checkable
class HoldFilter(Protocol):
    def filter_holds(self, pod: Pod, view: View, rows: Ints) -> Iterable[Check]:
        """Yield conditions on the holds that the pod owns. `rows` index `view.holds`."""


@runtime_checkable
class HoldScorer(Protocol):
    def score_holds(self, pod: Pod, view: View, rows: Ints) -> Floats | None:
        """Rank the holds that the pod could use. Node scores only break ties among the best."""
