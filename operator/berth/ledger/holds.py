"""Holds: room kept on a node for someone."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np

from berth.api.pod import Pod
from berth.ledger.catalog import Catalog
from berth.ledger.table import Columns, Ints, RowAllocator, padded
from berth.ledger.tags import Anchor, TagIndex, label_tags

HoldKey = Hashable


class Owners(Hashable, Protocol):
    """Who may use a hold."""

    def anchor(self) -> Anchor:
        """Tags from `label_tags`, of which every owner has at least one."""

    def include(self, pod: Pod, catalog: Catalog) -> bool: ...


@dataclass(frozen=True, slots=True)
class Hold:
    key: HoldKey
    node: str
    #: The pod that the room is cut for. Its requests are the hold's size. To all but the owners,
    #: its labels, ports and affinity terms count as those of a running pod.
    stand_in: Pod
    owners: Owners
    #: Whether the first consumer shuts out all others.
    single_use: bool = False
    #: A closed hold keeps its room but takes no new consumer.
    open: bool = True


def unused(size: Mapping[str, int], used: Mapping[str, int]) -> dict[str, int]:
    """What a hold adds to its consumers' own charge, so that the sum is max(size, used)."""
    return {name: max(amount - used.get(name, 0), 0) for name, amount in size.items()}


class HoldTable:
    """Holds as rows of columns, so that an owner can judge thousands of them at once."""

    def __init__(self, catalog: Catalog) -> None:
        self.holds: list[Hold | None] = []
        #: The row of each hold's node in the table of nodes.
        self.node_rows: Ints = np.zeros(0, np.int64)
        #: How many resources each hold has, besides its place for a pod.
        self.resource_kinds: Ints = np.zeros(0, np.int64)
        self.size = Columns()
        self.left = Columns()

        self._catalog = catalog
        self._rows: RowAllocator[HoldKey] = RowAllocator(self._grow)
        self._keys_by_node: dict[str, dict[HoldKey, None]] = {}
        self._owner_index: TagIndex[Owners] = TagIndex()
        self._hold_counts: Counter[Owners] = Counter()
        self._usable_rows: dict[Owners, set[int]] = {}

    def __len__(self) -> int:
        return len(self._rows.row_of)

    def get(self, key: HoldKey) -> Hold | None:
        row = self._rows.row_of.get(key)
        return None if row is None else self.holds[row]

    def is_open(self, key: HoldKey) -> bool:
        hold = self.get(key)
        return hold is not None and hold.open

    def at(self, row: int) -> Hold:
        hold = self.holds[row]
        assert hold is not None
        return hold

    def keys_on(self, node: str) -> Iterable[HoldKey]:
        return self._keys_by_node.get(node, ())

    def owned_by(self, pod: Pod) -> frozenset[Owners]:
        """The sets of owners, among those of all holds, that include this pod."""
        if not self._hold_counts:
            return frozenset()
        candidates = self._owner_index.find(label_tags(pod.namespace, pod.labels))
        return frozenset([each for each in candidates if each.include(pod, self._catalog)])

    def usable(self, owned: Iterable[Owners]) -> Ints:
        """The rows of those owners' holds that take consumers now, in ascending order."""
        rows = np.fromiter(chain.from_iterable(self._usable_rows[o] for o in owned), np.int64)
        rows.sort()
        return rows

    # Only the ledger calls what follows, so that every change can be reverted.

    def add(self, hold: Hold, node_row: int) -> None:
        row = self._rows.claim(hold.key)
        self.holds[row] = hold
        self.node_rows[row] = node_row
        self.resource_kinds[row] = len(hold.stand_in.requests) - 1
        for name, amount in hold.stand_in.requests.items():
            self.size.put(name, row, amount)
        self._keys_by_node.setdefault(hold.node, {})[hold.key] = None
        if hold.owners not in self._hold_counts:
            self._owner_index.add(hold.owners, hold.owners.anchor())
            self._usable_rows[hold.owners] = set()
        self._hold_counts[hold.owners] += 1

    def set_use(self, hold: Hold, left: Mapping[str, int], *, consumed: bool) -> None:
        row = self._rows.row_of[hold.key]
        for name, amount in left.items():
            self.left.put(name, row, amount)
        if hold.open and not (hold.single_use and consumed):
            self._usable_rows[hold.owners].add(row)
        else:
            self._usable_rows[hold.owners].discard(row)

    def remove(self, hold: Hold) -> None:
        row = self._rows.row_of[hold.key]
        self._rows.release(hold.key)
        self.holds[row] = None
        for name in hold.stand_in.requests:
            self.size.put(name, row, 0)
            self.left.put(name, row, 0)
        del self._keys_by_node[hold.node][hold.key]
        if not self._keys_by_node[hold.node]:
            del self._keys_by_node[hold.node]
        self._usable_rows[hold.owners].discard(row)
        self._hold_counts[hold.owners] -= 1
        if not self._hold_counts[hold.owners]:
            del self._hold_counts[hold.owners], self._usable_rows[hold.owners]
            self._owner_index.remove(hold.owners)

    def _grow(self, size: int) -> None:
        self.holds += [None] * (size - len(self.holds))
        self.node_rows = padded(self.node_rows, size)
        self.resource_kinds = padded(self.resource_kinds, size)
        self.size.grow(size)
        self.left.grow(size)
