"""Preemption: promise the room, wait for that to be on record, and only then evict."""

import math
from collections.abc import Callable

from berth.api.config import PreemptionSettings
from berth.api.pod import Pod
from berth.api.quantity import PODS
from berth.ledger.ledger import Ledger
from berth.scheduling.plan import Eviction
from berth.scheduling.room.planning import plan_room, would_fit
from berth.scheduling.room.promises import Promise, Promises
from berth.scheduling.room.tolls import Band, Evicting
from berth.scheduling.units import Need

#: How often a preemptor that waits for its victims looks whether room has come free elsewhere.
_LOOK_AROUND_EVERY = 5.0
_BIND_TIME = 0.5


class Preemption:
    def __init__(
        self,
        ledger: Ledger,
        promises: Promises,
        bands: Callable[[], Callable[[Pod], Band | None]],
        settings: PreemptionSettings,
    ) -> None:
        """`bands` gives a lookup of running gangs that is good for one turn."""
        self._ledger, self._promises, self._bands, self._settings = (
            ledger,
            promises,
            bands,
            settings,
        )

    def plan(self, key: str, need: Need, now: float) -> Promise | None:
        """Promises to units of a lower priority give way, even to one that may not evict."""
        ledger, promises = self._ledger, self._promises
        outranked = [each for each in promises.by_key.values() if each.priority < need.priority]
        if not outranked and not ledger.nodes.used_below(need.priority)(PODS).any():
            return None
        band_of = self._bands()
        with ledger.trial():
            for promise in outranked:
                for uid in promise.places:
                    ledger.remove_pod(uid)
            plan = plan_room(ledger, need.request, lambda: self._toll(need, band_of, now))
        if plan is None:
            return None
        nodes = {place.node for place in plan.places.values()}
        displaced = [
            each for each in outranked if any(p.node in nodes for p in each.places.values())
        ]
        if not displaced and not self._may_evict(need):
            return None  # It would only be waiting for pods that are leaving, as any pod may.
        for promise in displaced:
            promises.revoke(promise.key)
        return Promise(key, need.priority, is_claim=False, places=plan.places, victims=plan.victims)

    def still_holds(self, promise: Promise, need: Need, now: float) -> bool:
        """Whether the unit will fit there once those that are leaving, or are to, have gone."""
        ledger, toll = self._ledger, self._toll(need, lambda _: None, now)
        promise.victims = [each for each in promise.victims if each.uid in ledger.placements]
        with ledger.trial():
            for victim in promise.victims:
                ledger.remove_pod(victim.uid)
            for node in {place.node for place in promise.places.values()}:
                for place in ledger.pods_on(node):
                    if toll.is_leaving(place.pod):
                        ledger.remove_pod(place.pod.uid)
            return would_fit(ledger, need.request.profile, promise.places.values())

    def evict_if_recorded(self, promise: Promise, need: Need, now: float) -> Eviction | None:
        members = promise.places.values()
        if not promise.victims or not all(need.is_recorded(p.pod, p.node) for p in members):
            return None
        victims, promise.victims = promise.victims, []
        self._promises.doomed |= {victim.uid: now for victim in victims}
        return Eviction(victims, need.request.profile.name, need.preemptor)

    def worth_trying_again_at(self, need: Need, now: float) -> float:
        """After finding no victims: soon, if pods that could be some are just being bound."""
        assumed = self._ledger.nodes.assumed_by_priority.items()
        on_their_way = any(count and level < need.priority for level, count in assumed)
        return now + _BIND_TIME if on_their_way and self._may_evict(need) else math.inf

    def next_look(self, promise: Promise, now: float) -> float:
        """At once if nobody is in the way, and otherwise no later than when a victim is stuck."""
        nodes = {place.node for place in promise.places.values()}
        neighbours = (each.pod for node in nodes for each in self._ledger.pods_on(node))
        waits = [
            until
            for pod in neighbours
            if (until := self._promises.awaited_until(pod, now) or 0) > now
        ]
        return min([*waits, now + _LOOK_AROUND_EVERY]) if waits else now

    def _may_evict(self, need: Need) -> bool:
        return need.may_preempt and self._settings.enabled

    def _toll(self, need: Need, band_of: Callable[[Pod], Band | None], now: float) -> Evicting:
        return Evicting(
            self._ledger,
            self._promises,
            band_of,
            need.priority,
            now,
            may_evict=self._may_evict(need),
        )
