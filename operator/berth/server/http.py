"""The listener for probes and metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from berth.errors import BerthError


class Address(NamedTuple):
    host: str
    port: int


def health_routes(
    problems: Callable[[], list[str]], registry: CollectorRegistry
) -> web.Application:
    async def livez(_: web.Request) -> web.Response:
        # A loop that dies ends the process, and one that hangs keeps this from answering.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        found = problems()
        return web.Response(status=503 if found else 200, text="\n".join(found or ["ok"]) + "\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application()
    app.add_routes(
        [web.get("/livez", livez), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    return app


@asynccontextmanager
async def serving(app: web.Application, address: Address, flag: str) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            where = f"{address.host}:{address.port}"
            raise BerthError(
                f"cannot listen on {where} ({error.strerror}); change {flag}"
            ) from error
        yield
    finally:
        await runner.cleanup()
