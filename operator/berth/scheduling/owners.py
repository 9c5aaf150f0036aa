"""Who may use a Reservation."""

from dataclasses import dataclass
from typing import Self

from berth.api.pod import Pod
from berth.api.reservation import Owner
from berth.api.selectors import Selector
from berth.ledger.catalog import Catalog
from berth.ledger.tags import Anchor, selector_anchors


@dataclass(frozen=True, slots=True)
class ReservationOwners:
    namespace: str
    selectors: frozenset[Selector]

    @classmethod
    def of(cls, namespace: str, entries: list[Owner]) -> Self:
        return cls(namespace, frozenset(entry.label_selector.compile() for entry in entries))

    def anchor(self) -> Anchor:
        scope = [self.namespace]
        return [tag for each in self.selectors for tag in selector_anchors(each, scope)[0]]

    def include(self, pod: Pod, catalog: Catalog) -> bool:
        return pod.namespace == self.namespace and any(
            selector.matches(pod.labels) for selector in self.selectors
        )
