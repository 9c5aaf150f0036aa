"""The scheduling cycle: a unit's whole story, from the queue to the plan.

Take the most important unit that is ready. Try it on a fork of the ledger. If all of it fits,
keep the fork: its room is now reserved, and the plan says what to write. If not, revert, say why,
and park the unit until something happens that could change the answer.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack

from berth.api.pod import Pod
from berth.api.wire import text_map
from berth.ledger.view import View
from berth.plugins.protocols import Change, Refusal
from berth.scheduling.attempt import Attempt, Spot
from berth.scheduling.cluster import Cluster
from berth.scheduling.diagnosis import SCHEDULER_ERROR, Diagnosis, blame_holds, diagnose
from berth.scheduling.plan import Bind, Notice, Plan, Subject
from berth.scheduling.profile import Profile
from berth.scheduling.reservations.naming import with_reservation_state
from berth.scheduling.reservations.placing import SlotPlacer
from berth.scheduling.units import LonePod, Slots, Unit

#: The longest that one run keeps the event loop, give or take one unit.
TIME_SLICE = 0.02
#: How long a pod waits for the watch to show its controller.
CONTROLLER_PATIENCE = 2.0


class Cycle:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._ledger = cluster.ledger
        self._queue = cluster.queue
        self._reservations = cluster.reservations
        #: Shown each attempt to place a lone pod, for debugging.
        self.observer: Callable[[Attempt], None] | None = None
        # Shapes known not to fit, and the state of the cluster for which that is known.
        self._misfits: dict[Hashable, Diagnosis] = {}
        self._misfits_as_of = (-1, -1)

    def run(self, clock: Callable[[], float], max_binds: int) -> Plan:
        """Decide units until the queue, the time slice or the room for binds runs out."""
        plan = self.cluster.plan
        now = clock()
        stop_at = now + TIME_SLICE
        while len(plan.binds) < max_binds and (unit := self._queue.take(now)):
            diagnosis = self._decide(unit, now)
            started, now = now, clock()
            if diagnosis:
                self._set_aside(unit, diagnosis, now, cost=now - started)
            if now >= stop_at:
                plan.unfinished = True
                break
        self.cluster.plan = Plan()
        return plan

    def is_valid(self, bind: Bind) -> bool:
        """Whether a planned bind is still right. Ask just before writing it."""
        cluster, ledger, uid = self.cluster, self._ledger, bind.pod.uid
        if not cluster.is_assumed(uid):
            return False
        hold = bind.spot.hold
        if bind.as_of == cluster.surprises and (hold is None or ledger.holds.is_open(hold)):
            return True
        pod, profile = cluster.pending[uid], cluster.profiles[bind.pod.scheduler_name]
        with cluster.sheltered(pod), ledger.trial():
            ledger.remove_pod(uid)
            return Attempt(ledger, pod, profile).allows(bind.spot)
        return False

    def _decide(self, unit: Unit, now: float) -> Diagnosis | None:
        """Return why the unit must wait, if it must."""
        try:
            if isinstance(unit, LonePod):
                return self._schedule_pod(unit, now)
            return self._reserve_slots(unit, now)
        except Refusal as refusal:
            return Diagnosis(
                refusal.reason, str(refusal), wakes_on=Change.PLUGIN | Change.ROOM_FREED
            )
        except Exception as error:  # One unit's bad luck must not stop the others.
            self.cluster.plan.errors.append((unit.pod, error))
            return Diagnosis(SCHEDULER_ERROR, f"internal error: {error!r}")

    def _schedule_pod(self, unit: LonePod, now: float) -> Diagnosis | None:
        pod, profile = unit.pod, unit.profile
        if pod.terminating:
            self._queue.remove(pod.uid)
            self._notify(pod, "FailedScheduling", f"skip schedule deleting pod: {pod}")
            return None
        if profile.holds_back(pod):
            self._queue.gate(pod.uid)
            return None

        view = View(self._ledger, pod)
        outcome = self._find_spot(pod, view, profile)
        if isinstance(outcome, Diagnosis) or outcome[1].hold is None:
            if (until := self._slot_may_open_until(pod, view)) > now:
                self._queue.postpone(pod.uid, Change.HOLD_OPENED, until)
                return None
        if isinstance(outcome, Diagnosis):
            return with_reservation_state(outcome, pod, self._reservations)

        attempt, spot = outcome
        if view.owned and spot.hold is None:
            missed = blame_holds(attempt).tally("reserved slots could be used")
            self._notify(pod, "MissedReservation", f"Given free room, because {missed}")
        self._assume(pod, spot, profile)
        return None

    def _reserve_slots(self, unit: Slots, now: float) -> Diagnosis | None:
        book = self._reservations
        booking = book.bookings[unit.pod.uid]
        diagnosis = SlotPlacer(book, booking, self.cluster.pending.values()).place(now)
        if diagnosis is None:
            book.enqueue(booking)
        return diagnosis

    def _find_spot(
        self, pod: Pod, view: View, profile: Profile
    ) -> tuple[Attempt, Spot] | Diagnosis:
        """A backlog of like pods that do not fit costs one attempt, not one each."""
        if self._misfits_as_of != (as_of := (self._ledger.version, self.cluster.surprises)):
            self._misfits_as_of = as_of
            self._misfits.clear()
        if self._misfits and not self.observer:
            if known := self._misfits.get((profile, profile.shape(pod), view.owned)):
                return known
        attempt = Attempt(self._ledger, pod, profile, view)
        if self.observer:
            self.observer(attempt)
        if spot := attempt.best():
            return attempt, spot
        diagnosis = self._misfits[profile, profile.shape(pod), view.owned] = diagnose(attempt)
        return diagnosis

    def _slot_may_open_until(self, pod: Pod, view: View) -> float:
        """An owner must not miss its slot because one watch is a moment behind another."""
        if self._reservations.cannot_match_yet(pod):
            return self._queue.first_taken(pod.uid) + CONTROLLER_PATIENCE
        return self._reservations.awaited_until(view.owned) if view.owned else 0

    def _assume(self, pod: Pod, spot: Spot, profile: Profile) -> None:
        hold = None if spot.hold is None else self._ledger.holds.get(spot.hold)
        annotations: dict[str, str] = {}
        with ExitStack() as undo:
            for reserver in profile.reservers:
                reserver.reserve(pod, spot.node)
                undo.callback(reserver.unreserve, pod, spot.node)
            for plugin in profile.pre_binders:
                annotations |= plugin.pre_bind(pod, spot.node, hold)
            bind = Bind(pod, spot, text_map(annotations), self.cluster.surprises)
            undo.pop_all()
        self._ledger.set_pod(pod, spot.node, spot.hold)
        self.cluster.diagnoses.pop(pod.uid, None)
        self.cluster.plan.binds.append(bind)
        self._queue.wake(Change.NEIGHBOURS)

    def _set_aside(self, unit: Unit, diagnosis: Diagnosis, now: float, cost: float) -> None:
        key = unit.pod.uid
        if diagnosis.reason == SCHEDULER_ERROR:
            self._queue.back_off(key, now)
        else:
            self._queue.park(key, diagnosis.wakes_on, now, cost)
        if isinstance(unit, LonePod):
            self.cluster.explain(unit.pod, diagnosis)
            if diagnosis.reservations:
                self._notify(unit.pod, "FailedScheduling-Reservation", diagnosis.reservations)
        else:
            self._reservations.bookings[key].diagnosis = diagnosis
            self._reservations.mark_changed(key, review=False)

    def _notify(self, pod: Pod, reason: str, note: str) -> None:
        self.cluster.plan.notices.append(Notice(Subject.pod(pod), reason, note))
