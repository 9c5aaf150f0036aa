"""Mirrors one kind of object: a paged list, then a watch that resumes where it broke off."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import structlog
from pydantic import TypeAdapter, ValidationError

from berth.api.meta import Object
from berth.api.wire import describe, wire
from berth.kube.client import ApiError, Client
from berth.kube.decoding import decode
from berth.kube.retry import retrying
from berth.scheduling.feed import Feed, Stored

log = structlog.get_logger()

_PAGE_SIZE = 500
# The server ends each watch after this long. Silence past it means that the connection is dead.
_WATCH_SECONDS = 45
_GONE = 410


T = TypeVar("T", bound=Stored)
#: Namespace and name.
Name = tuple[str, str]


@wire
class _Event(Generic[T]):
    type: str
    object: T


@wire
class _Page(Generic[T]):
    metadata: dict[str, Any]
    items: list[T]


_OBJECT = TypeAdapter(Object)


class Informer(Generic[T]):
    def __init__(self, client: Client, feed: Feed[T], on_news: Callable[[], None]) -> None:
        #: Set once a whole list has been delivered.
        self.synced = asyncio.Event()
        #: What keeps it from the API server at present, if anything.
        self.problem = ""
        self.kind = feed.path.rpartition("/")[2]
        self._client, self._feed, self._on_news = client, feed, on_news
        self._query = {"fieldSelector": feed.field_selector, "labelSelector": feed.label_selector}
        model: Any = feed.model
        self._one: TypeAdapter[T] = TypeAdapter(model)
        self._event: TypeAdapter[_Event[T]] = TypeAdapter(_Event[model])
        self._page: TypeAdapter[_Page[T]] = TypeAdapter(_Page[model])
        self._uids: dict[Name, str] = {}
        self._version = ""

    async def run(self) -> None:
        while True:  # Each success starts the backoff afresh.
            await retrying(when=lambda _: True)(self._follow)

    async def _follow(self) -> None:
        try:
            if not self._version:
                await self._list()
            await self._watch()
        except ApiError as error:
            # 504 is how the server says that it has not got as far as our version.
            if error.status in (_GONE, 404, 504):
                self._version = ""
            if error.status == 404 and self._feed.if_not_served is not None:
                self._set_problem(self._feed.if_not_served)
                self.synced.set()
            elif error.status != _GONE:
                self._set_problem(f"cannot watch {self.kind}: {error}")
            raise

    async def _list(self) -> None:
        unseen = dict(self._uids)
        query = self._query | {"limit": str(_PAGE_SIZE)}
        while True:
            body = await self._client.request("GET", self._feed.path, query=query)
            try:
                page = self._page.validate_json(body)
                listed = [self._set(item) for item in page.items]
                position = page.metadata
            except ValidationError:
                loose = self._loosely(body)
                listed = [self._set_if_readable(item) for item in loose["items"]]
                position = loose["metadata"]
            for name in listed:
                unseen.pop(name, None)
            if not position.get("continue"):
                break
            query["continue"] = position["continue"]
        for name in unseen:  # Deleted while no watch was open.
            self._delete(name)
        self._version = position["resourceVersion"]
        self.synced.set()
        self._on_news()

    async def _watch(self) -> None:
        query = self._query | {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._client.stream(self._feed.path, query, _WATCH_SECONDS + 10) as content:
            self._set_problem("")
            partial = b""
            async for chunk in content.iter_any():
                *lines, partial = (partial + chunk).split(b"\n")
                for line in lines:
                    self._receive(line)
                self._on_news()

    def _receive(self, line: bytes) -> None:
        try:
            event = self._event.validate_json(line)
        except ValidationError:
            event = None
        if event and event.type in ("ADDED", "MODIFIED"):
            self._set(event.object)
            self._version = event.object.metadata.resource_version
            return
        loose = self._loosely(line)
        kind, subject = loose["type"], loose["object"]
        if kind == "ERROR":
            raise ApiError(subject.get("code", 500), subject.get("message", "the watch failed"))
        metadata = _OBJECT.validate_python(subject).metadata
        if kind == "DELETED":
            self._delete((metadata.namespace, metadata.name))
        elif kind != "BOOKMARK":
            self._set_if_readable(subject)
        self._version = metadata.resource_version

    def _set(self, item: T) -> Name:
        metadata = item.metadata
        name = (metadata.namespace, metadata.name)
        if self._uids.get(name) != metadata.uid:
            self._delete(name)
            self._uids[name] = metadata.uid
        try:
            self._feed.on_set(item)
        except ValueError as error:
            self._report(name, error)
        except Exception:  # Or each restart would meet the same object, and stop again.
            log.exception("cannot take in an object", kind=self.kind, name="/".join(name))
        return name

    def _set_if_readable(self, item: Any) -> Name:
        try:
            return self._set(self._one.validate_python(item))
        except ValidationError as error:
            metadata = _OBJECT.validate_python(item).metadata
            name = (metadata.namespace, metadata.name)
            self._report(name, error)
            return name

    def _delete(self, name: Name) -> None:
        if uid := self._uids.pop(name, None):
            self._feed.on_delete(*name, uid)

    def _loosely(self, text: bytes) -> Any:
        try:
            return decode(text)
        except ValueError as error:
            raise ApiError(0, f"the reply is not JSON: {error}") from error

    def _report(self, name: Name, error: ValueError) -> None:
        """What was known of the object stays known."""
        log.error("cannot read an object", kind=self.kind, name="/".join(name), why=describe(error))

    def _set_problem(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.warning(problem)
        elif self.problem and not problem:
            log.info("watching again", kind=self.kind)
        self.problem = problem
