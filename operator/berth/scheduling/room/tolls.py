"""Which pods may be removed from a unit's way, and what removing them costs. Lower is better."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, Protocol

from berth.api.pod import ON_REQUEST, Pod
from berth.api.pod_group import GroupKey, group_of
from berth.ledger.ledger import Ledger
from berth.ledger.view import ExtraRoom
from berth.scheduling.room.budgets import Budgets
from berth.scheduling.room.promises import Promises

Cost = tuple[Any, ...]


class Band(NamedTuple):
    """A running gang, as a possible victim."""

    key: GroupKey
    #: With those that another preemptor has chosen but may yet spare.
    members: list[Pod]
    #: How many it can lose and still have its minimum.
    surplus: int
    #: Some of its binds are in flight, so it is no victim just now.
    is_binding: bool


class Toll(Protocol):
    """One instance serves one plan, and remembers what that plan has taken so far."""

    #: Only pods below this priority may be removed.
    ceiling: int

    def freeable(self) -> ExtraRoom:
        """At most what the pods that may be removed have, on each node."""

    def is_leaving(self, pod: Pod) -> bool:
        """Whether it is going anyway, and so costs nothing."""

    def may_remove(self, pod: Pod) -> bool: ...

    def in_order_of_mercy(self, pods: list[Pod], size: Callable[[Pod], float]) -> list[Pod]:
        """Those that should be spared if possible come first."""

    def whole(self, pods: list[Pod]) -> list[Pod] | None:
        """These and all that would have to go with them; None if that is not allowed."""

    def in_broken_gangs(self, pods: list[Pod]) -> set[str]:
        """The UIDs of those whose gang falls below its minimum if all these go."""

    def cost(self, pods: Sequence[Pod]) -> Cost:
        """It begins with the budgets broken. Its last part only breaks ties."""

    def take(self, pods: Sequence[Pod]) -> None: ...


class Evicting:
    """The toll of preemption: kube-scheduler's order, with the breaking of gangs priced in."""

    def __init__(
        self,
        ledger: Ledger,
        promises: Promises,
        band_of: Callable[[Pod], Band | None],
        ceiling: int,
        now: float,
        *,
        may_evict: bool,
        own_group: GroupKey | None,
    ) -> None:
        self.ceiling = ceiling
        self._ledger, self._promises, self._band_of = ledger, promises, band_of
        self._now, self._may_evict, self._own_group = now, may_evict, own_group
        self._taken: Counter[GroupKey] = Counter()
        self._budgets = Budgets(ledger.catalog)
        if ledger.catalog.budgets:  # A budget's status does not show these yet.
            chosen = filter(None, map(ledger.placements.get, promises.doomed))
            self._budgets.spend(each.pod for each in chosen if not each.pod.terminating)

    def freeable(self) -> ExtraRoom:
        return self._ledger.nodes.used_below(self.ceiling)

    def is_leaving(self, pod: Pod) -> bool:
        until = self._promises.awaited_until(pod)
        counts = pod.priority < self.ceiling or pod.uid in self._promises.doomed or pod.marked_by
        return until is not None and until > self._now and bool(counts)

    def may_remove(self, pod: Pod) -> bool:
        if not self._may_evict or pod.priority >= self.ceiling or pod.uid in self._promises.spared:
            return False
        band = self._band_of(pod)
        is_off_limits = band is not None and (band.is_binding or band.key == self._own_group)
        return not is_off_limits and self._promises.awaited_until(pod) is None

    def in_order_of_mercy(self, pods: list[Pod], size: Callable[[Pod], float]) -> list[Pod]:
        def importance(pod: Pod) -> Cost:
            band = self._band_of(pod)
            standing = 2 if band is None else int(band.surplus > self._taken[band.key])
            return -pod.priority, standing, size(pod), self._start(pod)

        pods = sorted(pods, key=importance)
        violating = self._budgets.violating(pods)
        return sorted(pods, key=lambda pod: pod.uid not in violating) if violating else pods

    def whole(self, pods: list[Pod]) -> list[Pod] | None:
        victims = {pod.uid: pod for pod in pods}
        for band in self._broken(pods):
            victims |= {
                each.uid: each for each in band.members if each.uid in self._ledger.placements
            }
        if any(pod.priority >= self.ceiling for pod in victims.values()):
            return None
        return list(victims.values())

    def in_broken_gangs(self, pods: list[Pod]) -> set[str]:
        return {member.uid for band in self._broken(pods) for member in band.members}

    def cost(self, pods: Sequence[Pod]) -> Cost:
        top = max((pod.priority for pod in pods), default=-math.inf)
        return (
            len(self._budgets.violating(pods)),
            top,
            len(self._broken(pods)),
            sum(pod.priority + 2**31 for pod in pods),
            len(pods),
            sum(self._band_of(pod) is not None for pod in pods),
            -min((self._start(pod) for pod in pods if pod.priority == top), default=0),
        )

    def take(self, pods: Sequence[Pod]) -> None:
        self._budgets.spend(pods)
        self._taken.update(band.key for band in map(self._band_of, pods) if band)

    def _broken(self, pods: Sequence[Pod]) -> list[Band]:
        bands = [band for band in map(self._band_of, pods) if band]
        losses = Counter(band.key for band in bands)
        distinct = {band.key: band for band in bands}.values()
        return [b for b in distinct if self._taken[b.key] + losses[b.key] > b.surplus]

    def _start(self, pod: Pod) -> float:
        return self._now if pod.started_at is None else pod.started_at


class Reclaiming(Evicting):
    """The toll of taking back lent room. Borrowers go whatever their priority, and nobody else."""

    def __init__(
        self,
        ledger: Ledger,
        promises: Promises,
        band_of: Callable[[Pod], Band | None],
        nodes: Container[str],
        now: float,
        grace: float = math.inf,
    ) -> None:
        super().__init__(
            ledger, promises, band_of, sys.maxsize, now, may_evict=True, own_group=None
        )
        self._nodes, self._grace = nodes, grace

    def is_leaving(self, pod: Pod) -> bool:
        return super().is_leaving(pod) and not self._promises.dawdles(pod, self._now, self._grace)

    def freeable(self) -> ExtraRoom:
        return lambda name: self._ledger.nodes.borrowed[name].astype(float)

    def may_remove(self, pod: Pod) -> bool:
        is_borrower = pod.leaves_by == ON_REQUEST and pod.node_name in self._nodes
        dawdles = self._promises.dawdles(pod, self._now, self._grace)
        return is_borrower and (dawdles or super().may_remove(pod))


class Waiting:
    """The toll of waiting for pods to end by themselves. Nodes nearest to ready are cheapest."""

    def __init__(
        self, ledger: Ledger, ceiling: int, horizon: float, own_group: GroupKey | None
    ) -> None:
        """An end after `horizon` is no better than an unknown one."""
        self.ceiling, self._horizon, self._own_group = ceiling, horizon, own_group
        self._ledger, self._end_of = ledger, ledger.timetable.end_of

    def freeable(self) -> ExtraRoom:
        return self._ledger.nodes.used_below(self.ceiling)

    def is_leaving(self, pod: Pod) -> bool:
        return False

    def may_remove(self, pod: Pod) -> bool:
        # A DaemonSet's pods and static pods never end, and a gang does not wait for itself.
        is_kin = self._own_group is not None and group_of(pod) == self._own_group
        return pod.priority < self.ceiling and not pod.is_fixture and not is_kin

    def in_order_of_mercy(self, pods: list[Pod], size: Callable[[Pod], float]) -> list[Pod]:
        return sorted(pods, key=lambda pod: (-self._end_of(pod), size(pod)))

    def whole(self, pods: list[Pod]) -> list[Pod]:
        return pods

    def in_broken_gangs(self, pods: list[Pod]) -> set[str]:
        return set()

    def cost(self, pods: Sequence[Pod]) -> Cost:
        return 0, min(max(map(self._end_of, pods), default=0), self._horizon), len(pods), 0

    def take(self, pods: Sequence[Pod]) -> None:
        pass
