"""`berth cleanup`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from berth.cli.options import Context, Kubeconfig, Output, OutputFormat
from berth.cli.printing import print_data, print_lines
from berth.errors import BerthError


def cleanup(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this Berth's; repeatable.")
    ] = None,
    output: OutputFormat = Output.TEXT,
) -> None:
    """Remove Berth's placeholders, taints and cordons. Stop Berth first, or it puts them back."""
    import asyncio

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
        print_data(asdict(cleaned), output)
        return
    print(
        f"Removed {len(cleaned.placeholders)} placeholder(s), {len(cleaned.untainted)} taint(s) "
        f"and {len(cleaned.uncordoned)} cordon(s)."
    )
    if cleaned.workloads:
        print("These still name Berth, so their new pods will wait until you change schedulerName:")
        print_lines(f"  {each}" for each in cleaned.workloads)
