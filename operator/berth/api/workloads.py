"""The objects that group pods: Services and controllers. Only their selectors are read."""

from berth.api.meta import Metadata
from berth.api.selectors import LabelSelector, Selector
from berth.api.wire import EMPTY, Labels, wire


@wire
class _PlainSelection:
    selector: Labels = EMPTY


@wire
class PlainSelecting:
    """A Service or a ReplicationController."""

    metadata: Metadata
    spec: _PlainSelection

    @property
    def selector(self) -> Selector:
        return Selector.of(self.spec.selector)


@wire
class _Selection:
    selector: LabelSelector


@wire
class Selecting:
    """A ReplicaSet or a StatefulSet."""

    metadata: Metadata
    spec: _Selection

    @property
    def selector(self) -> Selector:
        return self.spec.selector.compile()
