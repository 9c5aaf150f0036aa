"""Nodes grouped by the value of one attribute, such as a label."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from berth.api.node import Node
from berth.ledger.table import Floats, Ints, Mask, Rows, padded

V = TypeVar("V", bound=Hashable)


class Domains(Generic[V]):
    """Each distinct value is a domain with a small number, its code. Code 0 is "no value".

    A rule then judges each distinct value once, not each node.
    """

    def __init__(self, value_of: Callable[[Node], V | None], nodes: list[Node | None]) -> None:
        self._value_of = value_of
        self._code_of: dict[V | None, int] = {None: 0}
        self.codes: Ints = np.array([self._code(node) for node in nodes], np.int64)
        #: The nodes that have a value.
        self.present: Mask = self.codes != 0

    def __len__(self) -> int:
        """One more than the highest code. Values that no node has any more are still counted."""
        return len(self._code_of)

    @property
    def in_use(self) -> bool:
        """If false, no node has a value."""
        return len(self._code_of) > 1

    def update(self, row: int, node: Node | None) -> None:
        self.codes[row] = code = self._code(node)
        self.present[row] = code != 0

    def grow(self, size: int) -> None:
        self.codes, self.present = padded(self.codes, size), padded(self.present, size)

    def values(self) -> list[V | None]:
        """Indexed by code."""
        return list(self._code_of)

    def among(self, values: tuple[V, ...], rows: Rows) -> Mask:
        """Which of the rows have one of the values."""
        wanted = np.zeros(len(self), np.bool_)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted[self.codes[rows]]

    def judge(self, verdict: Callable[[V | None], float], rows: Rows) -> Floats:
        """Apply a function to each distinct value, and give each row its value's result."""
        return np.array([verdict(value) for value in self._code_of], np.float64)[self.codes[rows]]

    def totals(self, amounts: Floats) -> Floats:
        """For each node, the sum over its domain; 0 for a node that is in none."""
        sums = np.bincount(self.codes, amounts)
        sums[0] = 0
        return sums.take(self.codes)  # type: ignore[return-value]

    def distinct(self, rows: Ints | Mask) -> int:
        """How many domains the rows lie in. Those in none count as one more."""
        return int(np.count_nonzero(np.bincount(self.codes[rows])))

    def _code(self, node: Node | None) -> int:
        value = None if node is None else self._value_of(node)
        return self._code_of.setdefault(value, len(self._code_of))
