"""Reads JSON that the API server accepts but that is nested too deeply for a parser here."""

import re
from typing import Any

from pydantic_core import from_json

# pydantic stops at 200. Nothing that Berth reads lies deeper than 20.
_KEPT_DEPTH = 64
_STRINGS_AND_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def decode(text: bytes) -> Any:
    """Whatever lies too deep is read as null. Raises ValueError if the text is not JSON."""
    try:
        return from_json(text)
    except ValueError:
        return from_json(_pruned(text))


def _pruned(text: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRINGS_AND_BRACKETS.finditer(text):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _KEPT_DEPTH:
                kept += [text[start : token.start()], b"null"]
        elif token[0] in (b"]", b"}"):
            if depth == _KEPT_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])
