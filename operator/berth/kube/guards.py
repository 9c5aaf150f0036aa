"""Puts Berth's taint on a node and takes it off, leaving everybody else's as they are."""

from collections.abc import Callable
from typing import Any

from berth.api.placeholder import GUARD_PREFIX
from berth.kube.client import Client
from berth.kube.nodes import edit_node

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
    def patch(stored: dict[str, Any]) -> dict[str, Any] | None:
        taints = stored.get("spec", {}).get("taints", [])
        return {"spec": {"taints": edited}} if (edited := edit(taints)) != taints else None

    await edit_node(client, node, patch)
