"""The lanes for every write but a Binding, in order of urgency."""

import asyncio
from collections.abc import Callable

from berth.kube.client import Client
from berth.kube.events import MAX_BACKLOG, Events
from berth.kube.writer import Writer

_WIDTH = 32


class Writers:
    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, is_binding: Callable[[], bool]
    ) -> None:
        """While `is_binding`, pods queue for the API server, and what can wait only trickles."""
        #: Writes that a decision waits for.
        self.records = Writer(tasks, lambda: _WIDTH)
        #: Status that only tells people how things stand.
        self.reports = Writer(tasks, lambda: 1 if is_binding() or self.records else _WIDTH)
        self._notes = Writer(
            tasks,
            lambda: 1 if is_binding() or self.records or len(self.reports) > _WIDTH else _WIDTH,
            max_backlog=MAX_BACKLOG,
        )
        self.events = Events(client, self._notes)

    @property
    def idle(self) -> bool:
        return not (self.records or self.reports or self._notes)
