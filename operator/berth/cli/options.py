"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Kubeconfig = Annotated[
    Path | None, Option(help="Else KUBECONFIG is used, else the pod's service account.")
]
Context = Annotated[str | None, Option(help="The kubeconfig's context to use.")]
