"""Binds pods to nodes chosen beforehand, as fast as the API server takes them.

The requests are built before the clock starts, and sent over bare TLS sockets, so that this
client leaves nearly all of the machine to the server.
"""

import asyncio
import json
import ssl
from urllib.parse import urlsplit

import uvloop

_CONNECTIONS = 64


def bind_all(plane, placements):
    """`placements` maps pod names to node names. It acts as Berth's ServiceAccount."""
    token = json.loads(plane.berth_kubeconfig.read_text())["users"][0]["user"]["token"]
    server = urlsplit(plane.url)
    requests = []
    for pod, node in placements.items():
        body = json.dumps({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}})
        requests.append(
            f"POST /api/v1/namespaces/default/pods/{pod}/binding HTTP/1.1\r\n"
            f"Host: {server.netloc}\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
    backlog, tls = iter(requests), ssl.create_default_context(cafile=plane.ca_file)

    async def connection():
        reader, writer = await asyncio.open_connection(server.hostname, server.port, ssl=tls)
        for request in backlog:
            writer.write(request)
            reply = await reader.readuntil(b"}\n")
            assert reply.startswith(b"HTTP/1.1 201"), reply
        writer.close()

    async def connections():
        await asyncio.gather(*(connection() for _ in range(_CONNECTIONS)))

    uvloop.run(connections())
