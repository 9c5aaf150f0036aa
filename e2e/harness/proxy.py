"""A proxy on loopback, in front of the real API server, that misbehaves when told to."""

import asyncio
import json
import re
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from berth.sandbox.processes import free_ports

_PASSED_ON = ("Authorization", "Accept", "Content-Type", "User-Agent", "Retry-After")


@dataclass(eq=False)
class Fault:
    """Matches requests written as `POST /path`, with WATCH as the method of a watch."""

    pattern: str
    #: Answer with this status, and pass nothing on.
    status: int = 0
    retry_after: int = 0
    #: Pass the request on, and then break the connection.
    loses_reply: bool = False
    #: Keep the request, or a watch's bytes, back for as long as the fault lasts.
    delays: bool = False
    #: The watch stays open and never says anything again.
    silences: bool = False
    #: End the watch as the server does when it has forgotten the version: with 410.
    expires: bool = False
    #: Spoil this token, so that the server answers 401.
    revokes: str = ""
    hits: int = 0


class FaultProxy:
    def __init__(self, plane):
        self._plane, self.port = plane, free_ports(1)[0]
        self.url = f"http://127.0.0.1:{self.port}"
        #: Every request that has arrived, written as a `Fault` matches it.
        self.requests = []
        self.faults = []
        self._watches = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())

    def close(self):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def fault(self, pattern, **how):
        self.faults.append(fault := Fault(pattern, **how))
        try:
            yield fault
        finally:
            self.faults.remove(fault)

    def cut_watches(self, pattern=""):
        async def cut():
            for request, line in list(self._watches.values()):
                if re.search(pattern, line):
                    _break_connection(request)

        self._call(cut())

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._plane.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0), timeout=aiohttp.ClientTimeout()
        )
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    def _find(self, line, trait):
        for fault in self.faults.copy():
            if getattr(fault, trait) and re.search(fault.pattern, line):
                fault.hits += 1
                return fault
        return None

    async def _wait_out_delays(self, line):
        while self._find(line, "delays"):  # noqa: ASYNC110 (another thread ends it)
            await asyncio.sleep(0.02)

    async def _handle(self, request):
        query, headers = request.query, _passed_on(request.headers)
        is_watch = "watch" in query
        line = f"{'WATCH' if is_watch else request.method} {request.path}"
        self.requests.append(line)
        body = await request.read()
        if fault := self._find(line, "status"):
            pause = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            refusal = {"kind": "Status", "code": fault.status, "message": f"fault {fault.status}"}
            return web.json_response(refusal, status=fault.status, headers=pause)
        if fault := self._find(line, "revokes"):
            headers["Authorization"] = headers["Authorization"].replace(fault.revokes, "revoked")
        if self._find(line, "expires"):
            gone = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}
            return web.Response(text=json.dumps({"type": "ERROR", "object": gone}) + "\n")
        if not is_watch:
            await self._wait_out_delays(line)
        with suppress(aiohttp.ClientError, OSError):
            async with self._session.request(
                request.method,
                self._plane.url + request.path,
                params=query,
                data=body or None,
                headers=headers,
            ) as answer:
                head = {"status": answer.status, "headers": _passed_on(answer.headers)}
                if is_watch:
                    return await self._relay(request, line, answer, web.StreamResponse(**head))
                reply = web.Response(body=await answer.read(), **head)
                if not self._find(line, "loses_reply"):
                    return reply
        _break_connection(request)
        return web.Response()

    async def _relay(self, request, line, answer, reply):
        async def pass_the_faults():
            await self._wait_out_delays(line)
            if self._find(line, "silences"):
                await asyncio.Event().wait()

        self._watches[id(request)] = (request, line)
        try:
            await reply.prepare(request)
            async for chunk in answer.content.iter_any():
                await pass_the_faults()
                await reply.write(chunk)
            await pass_the_faults()
        finally:
            del self._watches[id(request)]
        return reply


def _passed_on(headers):
    return {name: headers[name] for name in _PASSED_ON if name in headers}


def _break_connection(request):
    if request.transport:
        request.transport.abort()
