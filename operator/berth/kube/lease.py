"""Leader election over a Lease, so that two Berths never serve one scheduler name at once."""

import asyncio
import socket
import time
import uuid
from typing import Any

import structlog
from pydantic_core import from_json

from berth.api.meta import SYSTEM_NAMESPACE, timestamp
from berth.errors import BerthError
from berth.kube.client import ApiError, Client

log = structlog.get_logger()

_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM_NAMESPACE}/leases"
_DURATION = 15
# The leader stands down this long after its last renewal began, well before others may take over.
_RENEW_DEADLINE = 10
_RENEW_PERIOD = 2
_POLL_PERIOD = 1


class Lease:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name, self._path = client, name, f"{_LEASES}/{name}"
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._stored: dict[str, Any] = {}
        self._valid_until = 0.0
        self._problem = "starting"

    def problems(self) -> list[str]:
        """Why it cannot be taken, other than that another holds it."""
        return [self._problem] if self._problem else []

    @property
    def held(self) -> bool:
        return time.monotonic() < self._valid_until

    async def acquire(self) -> None:
        """Expiry is timed on our own clock, from when we last saw the Lease change."""
        seen: dict[str, Any] = {}
        lapses_at = 0.0
        while True:
            try:
                self._stored = await self._read()
                spec = self._stored.get("spec", {})
                if spec != seen:
                    if spec.get("holderIdentity") != seen.get("holderIdentity"):
                        log.info("standing by", leader=spec.get("holderIdentity"))
                    seen = spec
                    lapses_at = time.monotonic() + spec.get("leaseDurationSeconds", _DURATION)
                is_free = spec.get("holderIdentity") in (None, "", self._identity)
                if is_free or time.monotonic() >= lapses_at:
                    await self._claim()
                    log.info("leading", lease=self._name)
                    return
                self._problem = ""
            except ApiError as error:
                self._note(error)
            await asyncio.sleep(_POLL_PERIOD)

    async def keep(self) -> None:
        """Renew until cancelled. Raises once the Lease may have passed to another."""
        while self.held:
            try:
                async with asyncio.timeout(self._valid_until - time.monotonic()):
                    await asyncio.sleep(_RENEW_PERIOD)
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                log.warning("cannot renew the Lease", why=str(error) or "timed out")
        raise BerthError(f"lost the Lease {SYSTEM_NAMESPACE}/{self._name}; restart to stand by")

    async def release(self) -> None:
        """Let a successor start at once. Call only when nothing more will be written."""
        if not self.held:
            return
        self._valid_until = 0
        try:
            async with asyncio.timeout(_RENEW_PERIOD):
                stored = await self._read()
                if stored.get("spec", {}).get("holderIdentity") == self._identity:
                    stored["spec"]["holderIdentity"] = ""
                    await self._client.request("PUT", self._path, stored)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot release the Lease", why=str(error) or "timed out")

    async def _renew(self) -> None:
        # Read first: the last renewal may have been stored although its reply was lost.
        self._stored = await self._read()
        if self._stored.get("spec", {}).get("holderIdentity") in (None, self._identity):
            await self._claim()
        else:
            self._valid_until = 0

    async def _read(self) -> dict[str, Any]:
        try:
            return await self._client.get(self._path)  # type: ignore[no-any-return]
        except ApiError as error:
            if error.status == 404:
                return {}
            raise

    async def _claim(self) -> None:
        started, now = time.monotonic(), timestamp(time.time(), "microseconds")
        spec = dict(self._stored.get("spec", {}))
        if spec.get("holderIdentity") != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION,
            "renewTime": now,
        }
        lease = {"metadata": self._stored.get("metadata", {"name": self._name}), "spec": spec}
        method, path = ("PUT", self._path) if self._stored else ("POST", _LEASES)
        self._stored = from_json(await self._client.request(method, path, lease))
        self._valid_until = started + _RENEW_DEADLINE

    def _note(self, error: ApiError) -> None:
        if error.status == 404:
            raise BerthError(
                f"the namespace {SYSTEM_NAMESPACE}, where the Lease lives, does not exist; "
                "apply manifests/access, or pass --no-leader-elect"
            ) from error
        problem = "" if error.status == 409 else f"cannot take the Lease: {error}"
        if problem and problem != self._problem:
            log.warning(problem)
        self._problem = problem
