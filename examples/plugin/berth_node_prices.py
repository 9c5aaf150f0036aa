"""Prefers cheap nodes, and keeps a pod off those that cost more than its annotation allows.

Prices are by instance type, in a JSON file that may change while Berth runs.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from berth.api.config import Settings
from berth.api.pod import Pod
from berth.ledger.holds import Hold
from berth.ledger.table import EVERY_ROW, Floats, Ints
from berth.ledger.view import View
from berth.plugins.normalise import lowest_to_highest
from berth.plugins.protocols import Change, Check, Plugin

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
MAX_PRICE = "example.com/max-price"


class PriceArgs(Settings):
    file: Path
    reload_seconds: float = 1


class NodePrices(Plugin):
    name = "NodePrices"
    reads = ("annotations",)
    wakes_on = Change.NODE_LABELS | Change.PLUGIN
    Args = PriceArgs

    def __init__(self, args: PriceArgs) -> None:
        self._args = args
        self._prices = self._read()
        self._pods_by_node: Counter[str] = Counter()

    def filter(self, pod: Pod, view: View) -> Iterator[Check]:
        if MAX_PRICE in pod.annotations:
            # If this raises, only that pod's attempt fails, and its condition says why.
            most = float(pod.annotations[MAX_PRICE])
            yield Check(self._node_prices(view) <= most, "node(s) cost too much")

    def score(self, pod: Pod, view: View, rows: Ints) -> Floats:
        return -self._node_prices(view)[rows]

    normalise = staticmethod(lowest_to_highest)

    def pre_bind(self, pod: Pod, node: str, hold: Hold | None) -> dict[str, str]:
        return {"example.com/priced-by": self._args.file.name}

    def reserve(self, pod: Pod, node: str) -> None:
        self._pods_by_node[node] += 1

    def unreserve(self, pod: Pod, node: str) -> None:
        self._pods_by_node[node] -= 1

    async def run(self, wake: Callable[[], None]) -> None:
        while True:
            prices = await asyncio.to_thread(self._read)
            if prices != self._prices:
                self._prices = prices
                wake()
            await asyncio.sleep(self._args.reload_seconds)

    def debug_routes(self) -> dict[str, Callable[[], Any]]:
        return {"prices": lambda: self._prices, "placed": lambda: self._pods_by_node}

    def _read(self) -> dict[str, float]:
        return json.loads(self._args.file.read_bytes())

    def _node_prices(self, view: View) -> Floats:
        """Each instance type is looked up once, however many nodes have it."""
        types = view.nodes.label(INSTANCE_TYPE)
        return types.judge(lambda kind: self._prices.get(kind or "", 0), EVERY_ROW)
