"""One pod against one state of the ledger: filter, then score."""

from typing import NamedTuple
from zlib import crc32

import numpy as np

from berth.api.pod import Pod
from berth.ledger.holds import HoldKey
from berth.ledger.table import Floats, Ints, Mask
from berth.ledger.view import View
from berth.plugins.protocols import Check, Plugin, Refusal
from berth.scheduling.profile import Profile


class Spot(NamedTuple):
    node: str
    #: The hold that the pod draws on there, if any.
    hold: HoldKey | None = None


class Attempt:
    """Valid until the ledger next changes."""

    def __init__(self, pod: Pod, view: View, profile: Profile) -> None:
        self.pod, self.view, self._profile = pod, view, profile
        self.checks: list[tuple[Plugin, Check]] = []
        self.refusal: tuple[Plugin, Refusal] | None = None
        #: The nodes that pass every check, free room included.
        self.feasible: Mask = np.zeros(len(view.nodes), np.bool_)
        if view.nodes.count:
            self._filter()

    def best(self) -> Spot | None:
        """An owner takes a hold of its own in preference to free room."""
        if len(holds := self._usable_holds()):
            return self._best_hold(holds)
        nodes = self.view.nodes
        nominated = nodes.row_of.get(self.pod.nominated_node)
        if nominated is not None and self.feasible[nominated]:
            return Spot(self.pod.nominated_node)
        (rows,) = self.feasible.nonzero()
        if not len(rows):
            return None
        return Spot(nodes.name_at(rows[self._winner(rows)]))

    def allows(self, spot: Spot) -> bool:
        if spot.hold is None:
            row = self.view.nodes.row_of.get(spot.node)
            return row is not None and bool(self.feasible[row])
        usable = map(self.view.holds.at, self._usable_holds().tolist())
        return any((hold.node, hold.key) == spot for hold in usable)

    def scores(self, rows: Ints) -> dict[str, Floats]:
        """Weighted, by plugin. One that would rate all these nodes alike may be left out."""
        rated = {}
        for scorer, weight in self._profile.scorers:
            score = scorer.score(self.pod, self.view, rows)
            if score is not None:
                rated[scorer.name] = score if weight == 1 else score * weight
        return rated

    def _filter(self) -> None:
        feasible = self.view.nodes.present.copy()
        for plugin, run in self._profile.filters:
            try:
                for check in run(self.pod, self.view):
                    self.checks.append((plugin, check))
                    feasible &= check.passes
            except Refusal as refusal:
                self.refusal = (plugin, refusal)
                return
        self.feasible = feasible

    def _usable_holds(self) -> Ints:
        view = self.view
        if not view.owned or self.refusal or not view.nodes.count:
            return _NO_ROWS
        open_nodes = view.nodes.present.copy()
        for _, check in self.checks:
            if not check.waived_in_hold:
                open_nodes &= check.passes
        rows = view.holds.usable(view.owned)
        usable = open_nodes[view.holds.node_rows[rows]]
        for plugin in self._profile.hold_filters:
            for check in plugin.filter_holds(self.pod, view, rows):
                usable &= check.passes
        return rows[usable]

    def _best_hold(self, rows: Ints) -> Spot:
        if len(rows) > 1:
            total = np.zeros(len(rows))
            for scorer, weight in self._profile.hold_scorers:
                score = scorer.score_holds(self.pod, self.view, rows)
                if score is not None:
                    total += score * weight
            rows = rows[total == total.max()]
        hold = self.view.holds.at(rows[self._winner(self.view.holds.node_rows[rows])])
        return Spot(hold.node, hold.key)

    def _winner(self, rows: Ints) -> int:
        """The index, in `rows`, of the node with the highest total."""
        if len(rows) == 1:
            return 0
        total = np.zeros(len(rows))
        for score in self.scores(rows).values():
            total += score
        (tied,) = (total == total.max()).nonzero()
        # As even as a random draw over many pods, yet the same every time for one.
        return int(tied[crc32(self.pod.uid.encode()) % len(tied)])


_NO_ROWS: Ints = np.zeros(0, np.int64)
