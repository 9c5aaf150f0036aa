"""Finds nodes for a gang's waiting members: enough of them to make its minimum, or none."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from berth.api.pod import Pod
from berth.api.pod_group import PREFERRED_TOPOLOGY_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION
from berth.api.quantity import PODS, format_each, parse_each, to_resources, total_of
from berth.api.template import scopes_of
from berth.api.topology import Topology
from berth.api.wire import describe
from berth.ledger.view import View
from berth.plugins.protocols import UNSCHEDULABLE, Change
from berth.plugins.reservation_terms import INVALID_ANNOTATION
from berth.scheduling.attempt import EXCLUDED
from berth.scheduling.diagnosis import Diagnosis
from berth.scheduling.gangs import room_ahead
from berth.scheduling.gangs.book import Gangs
from berth.scheduling.gangs.gang import Gang, Room
from berth.scheduling.quota import QUOTA_EXCEEDED, usage_of
from berth.scheduling.together import ANYWHERE, Fit, Misfit, Packer, Request, place_together
from berth.scheduling.units import Need, Stuck

INCOMPLETE = "WaitingForMembers"
TIMED_OUT = "GangTimeout"


class Placed(NamedTuple):
    #: Not in the ledger yet.
    fit: Fit
    #: What the gang is to hold from now on.
    rooms: list[Room]


class GangPlacer:
    def __init__(self, book: Gangs, gang: Gang, members: list[Pod], avoid: Collection[str]) -> None:
        self._book, self._gang, self._members, self._avoid = book, gang, members, avoid
        self._ledger = book.ledger
        uids = [pod.uid for pod in gang.alive(book.promises.doomed)] + book.assumed(gang)
        self._present = [self._ledger.placements[uid] for uid in uids]
        need = gang.min_member - len(self._present) - gang.done()
        # A gang that is running is no worse off for whatever can be added to it.
        self._need = max(min(need, len(members)) if gang.established else need, 1)

    def place(self, now: float) -> Placed | Stuck:
        if diagnosis := self._not_eligible():
            return Stuck(diagnosis)
        try:
            request = self._request()
        except ValueError as error:
            return Stuck(Diagnosis(INVALID_ANNOTATION, str(error)))
        gang, ledger = self._gang, self._ledger
        with ledger.trial():
            self._book.lift_rooms(gang)
            outcome = place_together(ledger, request)
            placed = (
                self._members[: self._need]
                if isinstance(outcome, Misfit)
                else [p for p, _ in outcome]
            )
            wanted = self._wanted_ahead(placed)
            if refusal := self._quota_refusal(wanted):
                return Stuck(Diagnosis(QUOTA_EXCEEDED, refusal, wakes_on=Change.QUOTA))
            if isinstance(outcome, Misfit):
                return self._stuck(request, self._about_the_gang(outcome), wanted)
            nodes = [*request.pinned, *(spot.node for _, spot in outcome)]
            rooms, short = self._hold_ahead(replace(request, pinned=nodes), wanted, now)
        if short and not gang.established:
            amounts = ", ".join(f"{n} of {name}" for name, n in format_each(short).items())
            summary = f"The members fit, but minResources is short by {amounts}."
            causes = tuple(f"Insufficient {name}" for name in short)
            wakes_on = Change.ROOM_FREED | Change.NODE_LABELS | Change.NODE_TAINTS
            return self._stuck(
                request, Diagnosis(UNSCHEDULABLE, summary, "", "", wakes_on, causes), wanted
            )
        return Placed(outcome, rooms + self._still_kept(outcome))

    def _not_eligible(self) -> Diagnosis | None:
        gang, manifest = self._gang, self._gang.manifest
        if manifest is None:
            return Diagnosis(
                INCOMPLETE, f"The PodGroup {gang} ({gang.key.api_version}) does not exist."
            )
        if not self._book.serves(gang):
            ours, theirs = self._members[0].scheduler_name, manifest.spec.scheduler_name
            return Diagnosis(
                "WrongScheduler", f"The PodGroup {gang} names the scheduler {theirs}, not {ours}."
            )
        if gang.timed_out:
            return Diagnosis(
                TIMED_OUT, f"The PodGroup {gang} has timed out; create it again to retry."
            )
        class_name = manifest.spec.priority_class_name
        if class_name and not self._ledger.catalog.admission.priority_class(class_name):
            return Diagnosis(
                "InvalidSpec", f'The PodGroup {gang} names no PriorityClass: "{class_name}".'
            )
        if len(self._members) < self._need:
            # With no count in it, or each new member would cost a write to all the others.
            return Diagnosis(
                INCOMPLETE, f"The PodGroup {gang} has fewer than {gang.min_member} ungated members."
            )
        return None

    def _request(self) -> Request:
        manifest = self._gang.manifest
        assert manifest is not None
        return Request(
            self._members,
            self._need,
            self._book.profiles[self._members[0].scheduler_name],
            topology=manifest.spec.topology
            or _annotated([*self._members, *(p.pod for p in self._present)]),
            pinned=[place.node for place in self._present],
            avoid=self._avoid,
        )

    def _about_the_gang(self, misfit: Misfit) -> Diagnosis:
        summary = f"Only {misfit.fitting} of the {self._need} members needed fit. For one more, "
        return misfit.diagnosis._replace(summary=summary + misfit.diagnosis.summary, preemption="")

    def _stuck(self, request: Request, diagnosis: Diagnosis, wanted: dict[str, int]) -> Stuck:
        gang, members = self._gang, self._members
        assert gang.manifest is not None
        if wanted and not gang.established:  # No victim is worth it unless that room comes too.
            ahead = room_ahead.as_members(members[0], wanted, str(gang.key))
            both = [*members[: self._need], *ahead]
            request = replace(request, members=both, need=len(both))
        named = gang.manifest.spec.priority_class_name
        own_class = self._ledger.catalog.admission.priority_class(named) if named else None
        need = Need(
            request,
            priority=self._book.priority(gang, (pod.priority for pod in members)),
            may_preempt=all(pod.may_preempt for pod in members)
            and not (own_class and own_class.preemption_policy == "Never"),
            preemptor=gang.manifest.metadata.uid,
            is_recorded=lambda pod, node: (
                pod.stands_in or gang.pending[pod.uid].nominated_node == node
            ),
        )
        return Stuck(diagnosis, need)

    def _wanted_ahead(self, placed: list[Pod]) -> dict[str, int]:
        """What is left of `minResources` once these are placed."""
        gang, holds = self._gang, self._ledger.holds
        assert gang.manifest is not None
        if gang.established or self._present:
            wanted = total_of(room.requests for room in gang.rooms if room.replaces is None)
        else:
            wanted = Counter(to_resources(parse_each(gang.manifest.spec.min_resources)))
            if wanted:  # Room that is reserved for them need not be held twice.
                rows = holds.rows_for(View(self._ledger, placed[0]).owned)
                rows = rows[holds.takes_consumers[rows]]
                wanted -= Counter({name: int(holds.left[name][rows].sum()) for name in wanted})
        del wanted[PODS]
        return dict(wanted - total_of(pod.requests for pod in placed)) if wanted else {}

    def _quota_refusal(self, wanted: dict[str, int]) -> str:
        if not wanted or self._gang.rooms:  # What is held only ever shrinks.
            return ""
        like = self._members[0]
        return self._book.quotas.refusal(like.namespace, scopes_of(like), usage_of(wanted, {}))

    def _hold_ahead(
        self, request: Request, wanted: dict[str, int], now: float
    ) -> tuple[list[Room], dict[str, int]]:
        if not wanted:
            return [], {}
        within = Packer(self._ledger, request).layout().roomiest()[0] != EXCLUDED
        found, short = room_ahead.find_room(
            self._ledger, request.profile, self._members[0], wanted, within
        )
        until = math.ceil(now + self._book.settings.min_resources_lapse_after)
        return [Room(node, requests, until) for node, requests in found.items()], short

    def _still_kept(self, fit: Fit) -> list[Room]:
        """Each new member uses up the room of one that was lost, on its own node if possible."""
        kept = [room for room in self._gang.rooms if room.replaces]
        elsewhere = 0
        for _, spot in fit if kept else ():
            if room := next((each for each in kept if each.node == spot.node), None):
                kept.remove(room)
            else:
                elsewhere += 1
        return kept[elsewhere:]


def _annotated(members: Iterable[Pod]) -> Topology:
    """The operators that create community PodGroups can annotate only the pods."""
    keys = (REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION)
    given = {tuple(pod.directives.get(key, "") for key in keys) for pod in members} - {("", "")}
    if not given:
        return ANYWHERE
    if len(given) > 1:
        raise ValueError(f"The members disagree in {keys[0]} or {keys[1]}.")
    required, preferred = (text.replace(",", " ").split() for text in given.pop())
    try:
        return Topology(required=required, preferred=preferred)
    except ValueError as error:
        fault = describe(error).partition(":")[0]
        raise ValueError(
            f"{keys[0]} and {keys[1]} each list up to 8 node label keys; see {fault}."
        ) from error
