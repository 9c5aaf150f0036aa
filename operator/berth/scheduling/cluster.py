"""All that the engine knows, and how news of the cluster enters it.

Each `set_` method takes an object's present state, so news may be repeated or skipped.
"""

from berth.api.config import Config
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.wire import Labels
from berth.ledger.ledger import Ledger, Placement
from berth.plugins.protocols import Change
from berth.scheduling.changes import node_change, pod_change
from berth.scheduling.diagnosis import Diagnosis
from berth.scheduling.profile import Profile
from berth.scheduling.queue import Queue
from berth.scheduling.reservations import Reservations
from berth.scheduling.units import LonePod

SCHEDULER_ERROR = "SchedulerError"


class Cluster:
    def __init__(self, config: Config) -> None:
        self.profiles = {each.scheduler_name: Profile(each) for each in config.serving([]).profiles}
        self.ledger = Ledger()
        self.queue = Queue(config.queue)
        self.reservations = Reservations(self.ledger, self.queue, self.profiles)
        #: Our pods that the watch still shows unbound, assumed ones included. By UID.
        self.pending: dict[str, Pod] = {}
        #: Why those that have been tried still wait. By UID.
        self.diagnoses: dict[str, Diagnosis] = {}
        #: Counts the changes that no cycle foresaw. While it stands still, plans stay valid.
        self.surprises = 0

    def set_node(self, name: str, node: Node | None) -> None:
        """None removes it."""
        previous = self.ledger.nodes.get(name)
        if node == previous:
            return
        if node:
            self.ledger.set_node(node)
        else:
            self.ledger.remove_node(name)
        self._surprise(node_change(previous, node), name)

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        """None removes it."""
        if labels != self.ledger.catalog.namespace_labels.get(name):
            self.ledger.set_namespace(name, labels)
            self._surprise(Change.NAMESPACE_LABELS)

    def set_pod(self, pod: Pod) -> None:
        """Any scheduler's pod, unless it has finished."""
        if pod.node_name:
            self._stop_waiting(pod.uid)
            self._place(pod.uid, Placement(pod, pod.node_name, self.reservations.hold_of(pod)))
        elif profile := self.profiles.get(pod.scheduler_name):
            previous, self.pending[pod.uid] = self.pending.get(pod.uid), pod
            if assumed := self.ledger.placements.get(pod.uid):
                self._place(pod.uid, assumed._replace(pod=pod))
            # Our own status writes leave the shape alone, and so wake nothing.
            edited = previous is not None and profile.shape(previous) != profile.shape(pod)
            self.queue.add(LonePod(pod, profile), retry=edited)

    def remove_pod(self, uid: str) -> None:
        """It was deleted, or has finished."""
        self._stop_waiting(uid)
        self._place(uid, None)

    def is_assumed(self, uid: str) -> bool:
        return uid in self.pending and uid in self.ledger.placements

    def unassume(self, uid: str) -> None:
        """Take back a placement that was never written. The pod keeps its place in line."""
        if self.is_assumed(uid):
            self._place(uid, None)
            self.queue.give_back(uid)

    def bind_failed(self, uid: str, message: str, now: float) -> None:
        """Call only when the pod is known to be unbound. Until then, believe the watch."""
        if self.is_assumed(uid):
            self._place(uid, None)
            self.diagnoses[uid] = Diagnosis(SCHEDULER_ERROR, message)
            self.queue.back_off(uid, now)

    def _stop_waiting(self, uid: str) -> None:
        if self.pending.pop(uid, None):
            self.diagnoses.pop(uid, None)
            self.queue.remove(uid)

    def _place(self, uid: str, placement: Placement | None) -> None:
        ledger = self.ledger
        previous, version = ledger.placements.get(uid), ledger.version
        if placement:
            ledger.set_pod(*placement)
        else:
            ledger.remove_pod(uid)
        sides = [each for each in (previous, placement) if each]
        if ledger.version != version:
            self._surprise(pod_change(previous, placement), *(each.node for each in sides))
        self.reservations.touch({each.hold for each in sides})

    def _surprise(self, change: Change, *nodes: str) -> None:
        self.surprises += 1
        self.queue.wake(change)
        for node in nodes:
            self.reservations.touch(list(self.ledger.holds.keys_on(node)))
