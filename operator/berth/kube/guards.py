"""Puts Berth's taint on a node and takes it off, leaving everybody else's as they are."""

from collections.abc import Callable
from typing import Any

from berth.api.placeholder import GUARD_PREFIX
from berth.kube.client import MERGE_PATCH, ApiError, Client
from berth.kube.paths import node_path
from berth.kube.retry import with_retries

Taints = list[dict[str, Any]]


async def set_guard(client: Client, node: str, name: str) -> None:
    guard = {"key": GUARD_PREFIX + name, "effect": "NoSchedule"}
    await _edit_taints(client, node, lambda taints: taints if guard in taints else [*taints, guard])


async def lift_guards(client: Client, node: str, is_ours: Callable[[str], bool]) -> None:
    """`is_ours` is given the scheduler name that a guard carries."""

    def stays(taint: dict[str, Any]) -> bool:
        key = taint["key"]
        return not (key.startswith(GUARD_PREFIX) and is_ours(key.removeprefix(GUARD_PREFIX)))

    await _edit_taints(client, node, lambda taints: list(filter(stays, taints)))


async def _edit_taints(client: Client, node: str, edit: Callable[[Taints], Taints]) -> None:
    path = node_path(node)

    async def read_and_write() -> None:
        stored = await client.get(path)
        taints = stored.get("spec", {}).get("taints", [])
        if (edited := edit(taints)) != taints:
            # A patch replaces the whole list, so it must be of the version that was read.
            version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            patch = {"metadata": version, "spec": {"taints": edited}}
            await client.request("PATCH", path, patch, content_type=MERGE_PATCH)

    try:
        await with_retries(read_and_write, lambda e: e.transient or e.status == 409, attempts=6)
    except ApiError as error:
        if error.status != 404:
            raise
