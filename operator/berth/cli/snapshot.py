"""`berth snapshot`."""

from typing import Annotated, Literal

from typer import Option

from berth.cli.loading import load_snapshot
from berth.cli.options import Context, FromFile, Kubeconfig, Output
from berth.cli.printing import print_data


def snapshot(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    from_file: FromFile = None,
    output: Annotated[Literal["json", "yaml"], Option("--output", "-o")] = "json",
) -> None:
    """Print what scheduling reads of a cluster, for use with --from."""
    from berth.planning.saving import as_document

    print_data(as_document(load_snapshot(from_file, kubeconfig, context, None)), Output(output))
