"""Results go to stdout and remarks to stderr. A user's text never drives the terminal."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from berth.cli.options import Output

#: The exit status that says so.
DOES_NOT_FIT = 3


def plain(text: str) -> str:
    """With control characters spelt out. For Rich, wrap it in `Text`, which reads no markup."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_lines(lines: Iterable[str]) -> None:
    """Leading tabs are kept."""
    for line in lines:
        rest = line.lstrip("\t")
        print(line[: len(line) - len(rest)] + plain(rest))


def print_data(data: Any, output: Output) -> None:
    """JSON is one line."""
    if output is Output.JSON:
        print(json.dumps(data, separators=(",", ":")))
        return
    import yaml

    print(yaml.dump(data, Dumper=yaml.CSafeDumper, sort_keys=False), end="")


def remark(text: str) -> None:
    print(f"berth: {plain(text)}", file=sys.stderr)
