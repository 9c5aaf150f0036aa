"""Edits a node under the version that was read, since others write the same fields."""

from collections.abc import Callable
from typing import Any

from berth.kube.client import MERGE_PATCH, ApiError, Client
from berth.kube.paths import node_path
from berth.kube.retry import with_retries


async def edit_node(
    client: Client, node: str, patch_for: Callable[[dict[str, Any]], dict[str, Any] | None]
) -> None:
    """`patch_for` is given the stored node. A node that is gone needs no edit."""
    path = node_path(node)

    async def read_and_write() -> None:
        stored = await client.get(path)
        if patch := patch_for(stored):
            version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            patch["metadata"] = patch.get("metadata", {}) | version
            await client.request("PATCH", path, patch, content_type=MERGE_PATCH)

    try:
        await with_retries(read_and_write, lambda e: e.transient or e.status == 409, attempts=6)
    except ApiError as error:
        if error.status != 404:
            raise
