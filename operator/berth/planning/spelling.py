"""Finds misspelt fields in a built-in kind, by the models generated from Kubernetes' own schema."""

from collections.abc import Iterator
from typing import Any

from berth.api.template_checks import unknown_fields

# Its name is taken twice in Kubernetes, so the generator has given it its group.
_MODEL_OF = {"ResourceClaim": "ResourceV1ResourceClaim"}


def misspellings(manifest: dict[str, Any]) -> Iterator[str]:
    kind = manifest["kind"]
    written = {name: value for name, value in manifest.items() if name != "status"}
    return _misspellings(written, _MODEL_OF.get(kind, f"V1{kind}"), "")


def _misspellings(written: Any, type_name: str, path: str) -> Iterator[str]:
    """A value of the wrong type is left to whatever reads it."""
    from kubernetes_asyncio.client import models  # Slow to import, and seldom needed.

    if isinstance(written, list) and type_name.startswith("list["):
        for each in written:
            yield from _misspellings(each, type_name.removeprefix("list[")[:-1], path)
    elif isinstance(written, dict) and (model := getattr(models, type_name, None)):
        types = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
        yield from unknown_fields(written, " ".join(types), path)
        for name in filter(types.__contains__, written):
            yield from _misspellings(written[name], types[name], f"{path}{name}.")
