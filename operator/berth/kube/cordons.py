"""Sets and lifts Berth's own cordons, which an annotation tells from everybody else's."""

from typing import Any

from berth.api.placeholder import CORDON_ANNOTATION
from berth.kube.client import Client
from berth.kube.nodes import edit_node


async def cordon(client: Client, node: str, scheduler_name: str) -> None:
    def patch(stored: dict[str, Any]) -> dict[str, Any] | None:
        marked = {"annotations": {CORDON_ANNOTATION: scheduler_name}}
        is_cordoned = stored["spec"].get("unschedulable")
        return None if is_cordoned else {"metadata": marked, "spec": {"unschedulable": True}}

    await edit_node(client, node, patch)


async def give_up_cordon(client: Client, node: str, *, lift: bool) -> None:
    """Unless it is lifted, the cordon stays as if a user had set it."""

    def patch(stored: dict[str, Any]) -> dict[str, Any] | None:
        if CORDON_ANNOTATION not in stored["metadata"].get("annotations", ()):
            return None
        unmarked = {"metadata": {"annotations": {CORDON_ANNOTATION: None}}}
        return unmarked | ({"spec": {"unschedulable": None}} if lift else {})

    await edit_node(client, node, patch)
