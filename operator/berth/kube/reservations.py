"""Creates and deletes the Reservations that Berth makes for itself."""

from typing import Any

from berth.api.meta import BERTH_API, Metadata
from berth.kube.client import ApiError, Client
from berth.kube.paths import reservation_path


async def create_reservation(client: Client, manifest: dict[str, Any]) -> None:
    """Its name is derived from what it is for, so to ask twice makes one."""
    path = f"{BERTH_API}/namespaces/{manifest['metadata']['namespace']}/reservations"
    try:
        await client.request("POST", path, manifest)
    except ApiError as error:
        if error.status != 409:
            raise


async def delete_reservation(client: Client, metadata: Metadata) -> None:
    options = {"preconditions": {"uid": metadata.uid}}
    await client.request("DELETE", reservation_path(metadata), options)
