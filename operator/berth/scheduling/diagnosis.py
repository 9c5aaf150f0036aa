"""Why a pod fits nowhere, in kube-scheduler's words."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berth.ledger.catalog import Catalog
from berth.ledger.census import Traits
from berth.ledger.table import Mask
from berth.ledger.tags import EVERY_POD, Anchor
from berth.plugins.protocols import UNSCHEDULABLE, Change, Rejection
from berth.scheduling.attempt import Attempt

NO_NODES = "no nodes available to schedule pods"
NOT_HELPFUL = "Preemption is not helpful for scheduling"
NO_VICTIMS = "No preemption victims found for incoming pod"
NOT_PREEMPTING = "node(s) had pods of lower priority, which Berth does not preempt"
NEVER_PREEMPTS = "not eligible due to preemptionPolicy=Never."


class Diagnosis(NamedTuple):
    #: For the `PodScheduled` condition.
    reason: str
    #: Why no node will do.
    summary: str
    #: Why evicting pods would not help; empty where the question does not arise.
    preemption: str = ""
    wakes_on: Change = Change.NOTHING

    @property
    def message(self) -> str:
        return f"{self.summary} {self.preemption}" if self.preemption else self.summary


def diagnose(attempt: Attempt) -> Diagnosis:
    nodes = attempt.view.nodes
    if not nodes.count:
        return Diagnosis(UNSCHEDULABLE, NO_NODES)
    if attempt.refusal:
        plugin, refusal = attempt.refusal
        summary = str(refusal)
        if refusal.reason == UNSCHEDULABLE:
            summary = f"0/{nodes.count} nodes are available: {summary}."
        return Diagnosis(refusal.reason, summary, wakes_on=plugin.wakes_on)

    reasons: Counter[str] = Counter()
    wakes_on = Change.HOLD_OPENED
    if attempt.view.owned:  # A hold's own room may be what is short.
        wakes_on |= Change.ROOM_FREED
    unblamed = nodes.present.copy()
    incurable = np.zeros_like(unblamed)
    for plugin, check in attempt.checks:
        failed = unblamed & ~check.passes
        if not failed.any():
            continue
        unblamed &= check.passes
        wakes_on |= plugin.wakes_on
        for rejection in (
            [Rejection(failed, check.reason, check.curable)]
            if isinstance(check.reason, str)
            else check.reason()
        ):
            blamed = failed & rejection.nodes
            reasons[rejection.reason] += _how_many(blamed)
            if not rejection.curable:
                incurable |= blamed
    preemption = f"no new claims to deallocate, preemption: {_preemption(attempt, incurable)}"
    return Diagnosis(UNSCHEDULABLE, _tally(nodes.count, reasons), preemption, wakes_on)


def _preemption(attempt: Attempt, incurable: Mask) -> str:
    if not attempt.pod.may_preempt:
        return NEVER_PREEMPTS
    nodes = attempt.view.nodes
    curable = nodes.present & ~incurable
    has_victims = attempt.view.count(_Outranked(attempt.pod.priority)) > 0
    reasons = {
        NOT_HELPFUL: _how_many(incurable),
        NO_VICTIMS: _how_many(curable & ~has_victims),
        NOT_PREEMPTING: _how_many(curable & has_victims),
    }
    return _tally(nodes.count, reasons)


def _tally(nodes: int, reasons: dict[str, int]) -> str:
    # Sorted as text, count included, because kube-scheduler does.
    entries = sorted(f"{count} {reason}" for reason, count in reasons.items() if count)
    return f"0/{nodes} nodes are available: {', '.join(entries)}."


def _how_many(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


@dataclass(frozen=True, slots=True)
class _Outranked:
    priority: int

    def anchors(self) -> Iterable[Anchor]:
        return [EVERY_POD]

    def count(self, traits: Traits, catalog: Catalog) -> int:
        return traits.held_for is None and traits.priority < self.priority
