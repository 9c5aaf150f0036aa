"""Turns a failure that the user can mend into one line on stderr, and exit status 1."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from berth.errors import BerthError


def reporting_failures(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def reporting(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BerthError as error:
            # The message may quote a user's text, which must not drive the terminal.
            line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error))
            print(f"berth: {line}", file=sys.stderr)
            raise typer.Exit(1) from None

    return reporting
