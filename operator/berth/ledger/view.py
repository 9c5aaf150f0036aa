"""The ledger as one pod sees it. This is what a rule is given."""

from collections.abc import Iterable
from dataclasses import dataclass

from berth.api.pod import Pod
from berth.ledger.catalog import Catalog
from berth.ledger.census import Query, Traits
from berth.ledger.holds import Owners
from berth.ledger.ledger import Ledger
from berth.ledger.table import Floats
from berth.ledger.tags import Anchor


class View:
    """Read only. The stand-ins of the holds that the pod owns are left out of every count, so
    that an owner is not repelled by its own reservation.
    """

    __slots__ = ("_census", "catalog", "holds", "nodes", "owned", "terms")

    def __init__(self, ledger: Ledger, pod: Pod, *, may_use_holds: bool = True) -> None:
        self.nodes = ledger.nodes
        self.holds = ledger.holds
        self.catalog = ledger.catalog
        self.owned = ledger.holds.owned_by(pod) if may_use_holds else frozenset()
        #: The affinity terms of placed pods that select this pod.
        self.terms = ledger.census.terms_about(pod)
        self._census = ledger.census

    def count(self, query: Query) -> Floats:
        """How many matching pods each node has."""
        return self._census.count(_ExceptOwned(query, self.owned) if self.owned else query)


@dataclass(frozen=True, slots=True)
class _ExceptOwned:
    query: Query
    owned: frozenset[Owners]

    def anchors(self) -> Iterable[Anchor]:
        return self.query.anchors()

    def count(self, traits: Traits, catalog: Catalog) -> int:
        return 0 if traits.held_for in self.owned else self.query.count(traits, catalog)
