"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import typer

from berth.cli import capacity, cleanup, defrag, explain, manifests, run, sandbox, snapshot, status
from berth.cli.failures import reporting_failures

app = typer.Typer(
    help="A Kubernetes scheduler that can promise room.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    sandbox.demo,
    sandbox.sandbox,
    manifests.manifests,
    status.status,
    explain.explain,
    capacity.capacity,
    capacity.genpod,
    defrag.defrag,
    snapshot.snapshot,
    cleanup.cleanup,
):
    app.command()(reporting_failures(command))
