"""`berth cleanup`."""

import json
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

from typer import Option

from berth.cli.options import Context, Kubeconfig
from berth.errors import BerthError


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def cleanup(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this Berth's; repeatable.")
    ] = None,
    output: Annotated[Output, Option("--output", "-o")] = Output.TEXT,
) -> None:
    """Remove Berth's placeholders, taints and cordons. Stop Berth first, or it puts them back."""
    import asyncio

    import yaml

    from berth.kube.cleanup import Cleaned, clean_up
    from berth.kube.client import ApiError, Client

    async def run() -> Cleaned:
        async with Client(kubeconfig, context) as client:
            try:
                return await clean_up(client, scheduler_name or [])
            except ApiError as error:
                raise BerthError(
                    f"cannot clean up: {error}; mend that, and run it again"
                ) from error

    cleaned = asyncio.run(run())
    if output is not Output.TEXT:
        print(
            json.dumps(asdict(cleaned))
            if output is Output.JSON
            else yaml.safe_dump(asdict(cleaned))
        )
        return
    print(
        f"Removed {len(cleaned.placeholders)} placeholder(s), {len(cleaned.untainted)} taint(s) "
        f"and {len(cleaned.uncordoned)} cordon(s)."
    )
    if cleaned.workloads:
        print("These still name Berth, so their new pods will wait until you change schedulerName:")
        # The name of a controller is a user's text, which must not drive the terminal.
        print(*(f"  {json.dumps(each)[1:-1]}" for each in cleaned.workloads), sep="\n")
