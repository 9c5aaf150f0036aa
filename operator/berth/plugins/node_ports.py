"""No two pods on a node may want the same host port."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from berth.api.demand import HostPort
from berth.api.pod import Pod
from berth.ledger.catalog import Catalog
from berth.ledger.census import Traits, port_tag
from berth.ledger.tags import Anchor
from berth.ledger.view import View
from berth.plugins.protocols import Change, Check, Plugin

PORTS_TAKEN = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(Plugin):
    name = "NodePorts"
    reads = ("ports",)
    wakes_on = Change.ROOM_FREED

    def filter(self, pod: Pod, view: View) -> Iterator[Check]:
        if pod.ports:
            yield Check(view.count(_Clashing(pod.ports)) == 0, PORTS_TAKEN, curable=True)


@dataclass(frozen=True, slots=True)
class _Clashing:
    ports: tuple[HostPort, ...]

    def anchors(self) -> Iterable[Anchor]:
        return [[port_tag(port) for port in self.ports]]

    def count(self, traits: Traits, catalog: Catalog) -> int:
        return any(mine.clashes(theirs) for mine in self.ports for theirs in traits.ports)
