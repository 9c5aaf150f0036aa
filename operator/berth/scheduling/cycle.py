"""The scheduling cycle: a unit's whole story, from the queue to the plan.

Take the most important unit that is ready. Try it on a fork of the ledger. If all of it fits,
keep the fork: its room is now reserved, and the plan says what to write. If not, revert, say why,
and park the unit until something happens that could change the answer.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

from berth.api.pod import Pod
from berth.ledger.view import View
from berth.plugins.protocols import Change
from berth.scheduling.attempt import Attempt, Spot
from berth.scheduling.cluster import SCHEDULER_ERROR, Cluster
from berth.scheduling.diagnosis import Diagnosis, diagnose
from berth.scheduling.plan import Bind, Plan, Wait
from berth.scheduling.profile import Profile
from berth.scheduling.units import LonePod, Slots, Unit

#: The longest that one run keeps the event loop, give or take one unit.
TIME_SLICE = 0.02


class Cycle:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._queue = cluster.queue
        self._reservations = cluster.reservations
        # Shapes known not to fit, and the version of the ledger for which that is known.
        self._misfits: dict[Hashable, Diagnosis] = {}
        self._misfits_version = -1

    def run(self, clock: Callable[[], float], max_binds: int) -> Plan:
        """Decide units until the queue, the time slice or the room for binds runs out."""
        plan = Plan()
        now = clock()
        stop_at = now + TIME_SLICE
        while len(plan.binds) < max_binds and (unit := self._queue.take(now)):
            try:
                if isinstance(unit, LonePod):
                    self._schedule_pod(unit, plan, now)
                else:
                    self._reserve_slots(unit, plan, now)
            except Exception as error:  # One unit's bad luck must not stop the others.
                plan.errors.append((unit.pod, error))
                self._queue.back_off(unit.pod.uid, now)
                self._explain(unit, Diagnosis(SCHEDULER_ERROR, f"internal error: {error!r}"), plan)
            if (now := clock()) >= stop_at:
                plan.unfinished = True
                break
        return plan

    def is_valid(self, bind: Bind) -> bool:
        """Whether a planned bind is still right. Ask just before writing it."""
        cluster, ledger, uid = self._cluster, self._ledger, bind.pod.uid
        if not cluster.is_assumed(uid):
            return False
        hold = bind.spot.hold
        if bind.as_of == cluster.surprises and (hold is None or ledger.holds.is_open(hold)):
            return True
        pod = cluster.pending[uid]
        with ledger.trial():
            ledger.remove_pod(uid)
            profile = cluster.profiles[pod.scheduler_name]
            return Attempt(pod, View(ledger, pod), profile).allows(bind.spot)

    def _schedule_pod(self, unit: LonePod, plan: Plan, now: float) -> None:
        pod = unit.pod
        if pod.terminating:
            self._queue.remove(pod.uid)
            plan.skipped.append(pod)
            return
        view = View(self._ledger, pod)
        spot = self._find_spot(pod, view, unit.profile)

        has_hold = isinstance(spot, Spot) and spot.hold is not None
        if view.owned and not has_hold:
            opens_by = self._reservations.awaited_until(view.owned)
            if opens_by > now:
                self._queue.postpone(pod.uid, Change.HOLD_OPENED, opens_by)
                return
        if isinstance(spot, Diagnosis):
            self._park(unit, spot, plan, now)
            return

        annotations = self._reservations.annotations(spot.hold, pod)
        self._ledger.set_pod(pod, spot.node, spot.hold)
        self._cluster.diagnoses.pop(pod.uid, None)
        self._queue.wake(Change.NEIGHBOURS)
        plan.binds.append(Bind(pod, spot, annotations, self._cluster.surprises))

    def _reserve_slots(self, unit: Slots, plan: Plan, now: float) -> None:
        booking = self._reservations.bookings[unit.pod.uid]
        chosen = []
        with self._ledger.trial():
            for slot in booking.unplaced():
                # Ties are broken by UID, so each slot needs its own.
                pod = replace(unit.pod, uid=f"{slot.key.uid}/{slot.key.slot}")
                view = View(self._ledger, pod, may_use_holds=False)
                spot = self._find_spot(pod, view, unit.profile)
                if isinstance(spot, Diagnosis):
                    self._park(unit, spot, plan, now)
                    return
                self._ledger.set_hold(self._reservations.hold_for(booking, slot, spot.node))
                chosen.append((slot, spot.node))
            self._ledger.commit()
        self._reservations.placed(booking, chosen, now)

    def _find_spot(self, pod: Pod, view: View, profile: Profile) -> Spot | Diagnosis:
        """A backlog of like pods that do not fit costs one attempt, not one each."""
        if self._misfits_version != self._ledger.version:
            self._misfits_version = self._ledger.version
            self._misfits.clear()
        if self._misfits and (known := self._misfits.get(_shape(pod, view, profile))):
            return known
        attempt = Attempt(pod, view, profile)
        if spot := attempt.best():
            return spot
        diagnosis = self._misfits[_shape(pod, view, profile)] = diagnose(attempt)
        return diagnosis

    def _park(self, unit: Unit, diagnosis: Diagnosis, plan: Plan, now: float) -> None:
        self._queue.park(unit.pod.uid, diagnosis.wakes_on, now)
        self._explain(unit, diagnosis, plan)

    def _explain(self, unit: Unit, diagnosis: Diagnosis, plan: Plan) -> None:
        if isinstance(unit, LonePod):
            self._cluster.diagnoses[unit.pod.uid] = diagnosis
            plan.waits.append(Wait(unit.pod, diagnosis))
        else:
            self._reservations.refused(self._reservations.bookings[unit.pod.uid], diagnosis)


def _shape(pod: Pod, view: View, profile: Profile) -> Hashable:
    return (profile, profile.shape(pod), view.owned)
