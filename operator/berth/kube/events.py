"""Kubernetes Events. They are best effort, and repeats fold into a series."""

import socket
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

from berth.api.meta import timestamp
from berth.kube.client import MERGE_PATCH, ApiError, Client
from berth.kube.writer import Writer
from berth.scheduling.plan import Subject

MAX_BACKLOG = 50_000
_MAX_NOTE_BYTES = 1024
_MAX_SERIES = 20_000
_SERIES_INTERVAL = 60


@dataclass(slots=True)
class _Series:
    subject: Subject
    type: str
    reason: str
    action: str
    note: str
    first_ns: int
    count: int = 1
    stored: bool = False
    quiet_until: float = 0


class Events:
    def __init__(self, client: Client, writer: Writer) -> None:
        self._client, self._writer = client, writer
        self._host = socket.gethostname()
        self._warnings: OrderedDict[tuple[str, str], _Series] = OrderedDict()

    def scheduled(self, subject: Subject, node: str) -> None:
        note = f"Successfully assigned {subject.namespace}/{subject.name} to {node}"
        self.normal(subject, "Scheduled", "Binding", note)

    def normal(self, subject: Subject, reason: str, action: str, note: str) -> None:
        self._submit(_Series(subject, "Normal", reason, action, note, time.time_ns()))

    def warning(self, subject: Subject, reason: str, note: str) -> None:
        key = (subject.uid, reason)
        series = self._warnings.pop(key, None)
        if series and series.note == note:
            series.count += 1
        else:
            series = _Series(subject, "Warning", reason, "Scheduling", note, time.time_ns())
        self._warnings[key] = series
        if len(self._warnings) > _MAX_SERIES:
            self._warnings.popitem(last=False)
        # The first repeat shows at once; later ones are only counted for a while.
        if series.count == 1:
            self._submit(series)
        elif time.monotonic() >= series.quiet_until:
            series.quiet_until = time.monotonic() + _SERIES_INTERVAL
            self._submit(series)

    def _submit(self, series: _Series) -> None:
        self._writer.submit((series.subject.uid, series.reason), partial(self._write, series))

    async def _write(self, series: _Series) -> None:
        subject = series.subject
        collection = f"/apis/events.k8s.io/v1/namespaces/{subject.namespace}/events"
        name = f"{subject.name[:236].rstrip('.-')}.{series.first_ns:x}"
        repeats = {}
        if series.count > 1:
            last = timestamp(time.time(), "microseconds")
            repeats["series"] = {"count": series.count, "lastObservedTime": last}
        if series.stored:
            try:
                path = f"{collection}/{name}"
                await self._client.request("PATCH", path, repeats, content_type=MERGE_PATCH)
            except ApiError as error:
                if error.status != 404:  # Events expire after an hour.
                    raise
            else:
                return
        event = {
            "metadata": {"name": name},
            "eventTime": timestamp(series.first_ns / 1e9, "microseconds"),
            "type": series.type,
            "reason": series.reason,
            "action": series.action,
            "note": _shortened(series.note),
            "reportingController": subject.reporter,
            "reportingInstance": f"{subject.reporter}-{self._host}"[:128],
            "regarding": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
        }
        await self._client.request("POST", collection, event | repeats)
        series.stored = True


def _shortened(note: str) -> str:
    encoded = note.encode()
    if len(encoded) <= _MAX_NOTE_BYTES:
        return note
    return encoded[: _MAX_NOTE_BYTES - 4].decode(errors="ignore") + " ..."
