"""All that the engine knows, and how news of the cluster enters it.

Each `set_` method takes an object's present state, so news may be repeated or skipped.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from berth.api.config import Config
from berth.api.node import Node
from berth.api.pod import Pod
from berth.api.reservation import SlotKey
from berth.api.wire import Labels
from berth.ledger.catalog import Controller, ControllerKey
from berth.ledger.ledger import Ledger, Placement
from berth.plugins.protocols import Change
from berth.scheduling.changes import node_change, pod_change
from berth.scheduling.diagnosis import SCHEDULER_ERROR, Diagnosis
from berth.scheduling.plan import Notice, Plan, Subject, Wait
from berth.scheduling.profile import Profile
from berth.scheduling.queue import Queue
from berth.scheduling.quota import Quotas
from berth.scheduling.reservations.book import Reservations
from berth.scheduling.units import LonePod


class Cluster:
    def __init__(self, config: Config) -> None:
        self.profiles = {each.scheduler_name: Profile(each) for each in config.serving([]).profiles}
        self.ledger = Ledger()
        self.queue = Queue(config.queue)
        self.quotas = Quotas(self.ledger.catalog.admission)
        self.reservations = Reservations(
            self.ledger, self.queue, self.quotas, self.profiles, config.reservations
        )
        #: Our pods that the watch still shows unbound, assumed ones included. By UID.
        self.pending: dict[str, Pod] = {}
        #: Why those that have been tried still wait. By UID.
        self.diagnoses: dict[str, Diagnosis] = {}
        #: Counts the changes that no cycle foresaw. While it stands still, plans stay valid.
        self.surprises = 0
        #: Gathers what is to be done, until a cycle hands it over.
        self.plan = Plan()

    # What the watch says. None stands for an object that is gone.

    def set_node(self, name: str, node: Node | None) -> None:
        previous = self.ledger.nodes.get(name)
        if node == previous:
            return
        if node:
            self.ledger.set_node(node)
        else:
            self.ledger.remove_node(name)
        self.surprise(node_change(previous, node))
        self.reservations.touch(list(self.ledger.holds.keys_on(name)), review=True)

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        if labels != self.ledger.catalog.namespace_labels.get(name):
            self.ledger.set_namespace(name, labels)
            self.surprise(Change.NAMESPACE_LABELS | Change.HOLD_OPENED)

    def set_controller(self, key: ControllerKey, controller: Controller | None) -> None:
        controllers = self.ledger.catalog.controllers
        previous = controllers.pop(key, None)
        if controller:
            controllers[key] = controller
            if controller != previous and self.reservations.matches_controllers:
                self.queue.wake(Change.HOLD_OPENED)

    def set_pod(self, pod: Pod) -> None:
        """Any scheduler's pod, unless it has finished."""
        if pod.node_name:
            self._stop_waiting(pod.uid, bound_to=pod.node_name)
            self._place(pod.uid, Placement(pod, pod.node_name, self.reservations.hold_of(pod)))
        elif profile := self.profiles.get(pod.scheduler_name):
            previous, self.pending[pod.uid] = self.pending.get(pod.uid), pod
            # Our own status writes leave the shape alone, and so wake nothing.
            edited = previous is not None and profile.shape(previous) != profile.shape(pod)
            if assumed := self.ledger.placements.get(pod.uid):
                self._place(pod.uid, assumed._replace(pod=pod))
                self.surprises += edited
            self.queue.add(LonePod(pod, profile), retry=edited)
            if pod.uid in self.diagnoses:
                self.plan.restate.append(pod.uid)
        else:
            self._warn_if_owner(pod)

    def remove_pod(self, uid: str) -> None:
        """It was deleted, or has finished."""
        placed = self.ledger.placements.get(uid)
        pod = placed.pod if placed else self.pending.get(uid)
        self._stop_waiting(uid)
        self._place(uid, None)
        if pod and (profile := self.profiles.get(pod.scheduler_name)):
            for plugin in profile.forgetters:
                with self.sheltered(pod):
                    plugin.forget(pod)

    def surprise(self, change: Change) -> None:
        self.surprises += 1
        self.queue.wake(change)

    # What the cycle and the binder say.

    def is_assumed(self, uid: str) -> bool:
        return uid in self.pending and uid in self.ledger.placements

    def unassume(self, uid: str) -> None:
        """Take back a placement that was never written. The pod keeps its place in line."""
        if self.is_assumed(uid):
            self._drop_assumption(uid)
            self.queue.give_back(uid)

    def bind_failed(self, uid: str, message: str, now: float) -> None:
        """Call only when the pod is known to be unbound. Until then, believe the watch."""
        if self.is_assumed(uid):
            self._drop_assumption(uid)
            self.explain(self.pending[uid], Diagnosis(SCHEDULER_ERROR, message))
            self.queue.back_off(uid, now)

    def explain(self, pod: Pod, diagnosis: Diagnosis) -> None:
        self.diagnoses[pod.uid] = diagnosis
        self.plan.waits.append(Wait(pod, diagnosis))
        self.plan.restate.append(pod.uid)
        for plugin in self.profiles[pod.scheduler_name].failure_handlers:
            with self.sheltered(pod):
                plugin.on_failure(pod, diagnosis.reason, diagnosis.message)

    @contextmanager
    def sheltered(self, pod: Pod) -> Iterator[None]:
        """Around a call to a plugin where there is no attempt to fail."""
        try:
            yield
        except Exception as error:
            self.plan.errors.append((pod, error))

    def _drop_assumption(self, uid: str) -> None:
        self._unreserve(self.ledger.placements[uid])
        self._place(uid, None)

    def _unreserve(self, assumed: Placement) -> None:
        for plugin in reversed(self.profiles[assumed.pod.scheduler_name].reservers):
            with self.sheltered(assumed.pod):
                plugin.unreserve(assumed.pod, assumed.node)

    def _stop_waiting(self, uid: str, bound_to: str = "") -> None:
        if self.pending.pop(uid, None):
            self.diagnoses.pop(uid, None)
            self.queue.remove(uid)
            self.queue.wake(Change.POD_BOUND)
            if (assumed := self.ledger.placements.get(uid)) and assumed.node != bound_to:
                self._unreserve(assumed)

    def _place(self, uid: str, placement: Placement | None) -> None:
        ledger = self.ledger
        previous, version = ledger.placements.get(uid), ledger.version
        if placement:
            ledger.set_pod(*placement)
        else:
            ledger.remove_pod(uid)
        sides = [each for each in (previous, placement) if each]
        if ledger.version != version:
            self.surprise(pod_change(previous, placement))
            for node in {each.node for each in sides}:
                self.reservations.touch(list(ledger.holds.keys_on(node)))
        if ledger.version != version or not (previous and previous.pod.node_name):
            # A slot that its last consumer leaves may turn out to be stranded.
            self.reservations.touch({each.hold for each in sides}, review=placement is None)

    def _warn_if_owner(self, pod: Pod) -> None:
        holds = self.ledger.holds
        rows = holds.rows_for(owned) if (owned := holds.owned_by(pod)) else ()
        for key in (holds.at(row).key for row in rows[:1]):
            if isinstance(key, SlotKey) and self.reservations.bookings[key.uid].ours:
                manifest = self.reservations.bookings[key.uid].manifest
                meta, ours = manifest.metadata, manifest.scheduler_name
                note = (
                    f"Pod {pod} is an owner of the Reservation {meta.namespace}/{meta.name}, but "
                    f"names the scheduler {pod.scheduler_name}; set its schedulerName to {ours}"
                )
                for subject in (Subject.pod(pod, ours), Subject.reservation(meta, ours)):
                    self.plan.notices.append(Notice(subject, "WrongScheduler", note))
