"""What all models of core objects share.

They are immutable and hashable, so that the replicas of a workload share one copy of each part
and anything derived from a part can be cached by it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar, dataclass_transform

from pydantic import ConfigDict, GetCoreSchemaHandler, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

T = TypeVar("T")
V = TypeVar("V")

#: How many distinct values each cache of parsed parts keeps.
CACHE_SIZE = 2048

# Numbers are read as text because a manifest may say `cpu: 2`.
_CONFIG = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


@dataclass_transform(frozen_default=True)
def wire(cls: type[T]) -> type[T]:
    """Declare the fields read from a JSON object. Its other fields are skipped."""
    return with_config(_CONFIG)(dataclass(frozen=True, slots=True)(cls))


class FrozenMap(dict[str, V]):
    """A dict that is never changed once made, and so can be hashed."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, handler(dict[str, str]))


Labels = FrozenMap[str]
EMPTY: FrozenMap[Any] = FrozenMap()


@lru_cache(maxsize=4 * CACHE_SIZE, typed=True)
def _first_seen(value: Any) -> Any:
    return value


def shared(value: T) -> T:
    """Return an equal value seen lately, if any, so that memory holds one copy."""
    return _first_seen(value)  # type: ignore[no-any-return]


adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def without_nulls(value: Any) -> Any:
    """To Kubernetes a null field is an absent one."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


_PLAINER = {
    "tuple_type": "must be a list",
    "dataclass_type": "must be an object",
    "model_type": "must be an object",
    "unexpected_keyword_argument": "there is no such field",
    "extra_forbidden": "there is no such field",
}


def describe(error: ValueError) -> str:
    """Say in one line what is wrong with an object, without quoting the object."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = [
        (".".join(map(str, fault["loc"])), _PLAINER.get(fault["type"], fault["msg"]))
        for fault in error.errors()[:3]
    ]
    lines = (f"{path}: {message}" if path else message for path, message in faults)
    return "; ".join(lines).replace("Value error, ", "")


_TEXT_MAP = TypeAdapter(Labels)


def text_map(items: Mapping[str, str]) -> Labels:
    """Check what a plugin wants written. Raises ValueError unless it is all text."""
    return _TEXT_MAP.validate_python(items) if items else EMPTY
