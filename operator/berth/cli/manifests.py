"""`berth manifests`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import berth

_DEPLOY = Path(berth.__file__).with_name("deploy")


def manifests(
    image: Annotated[str, Option("--image", metavar="IMAGE", help="The image that you pushed.")],
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Install this as Berth's configuration.")
    ] = None,
) -> None:
    """Print all that installs Berth, for `kubectl apply --server-side -f -`."""
    if image.split() != [image]:
        raise typer.BadParameter("name an image, as in berth:0.1.0", param_hint="--image")

    import yaml

    from berth.api.config import load_config

    objects = [*_read(_DEPLOY / "crds"), *_read(_DEPLOY / "manifests")]
    by_kind = {each["kind"]: each for each in objects}
    by_kind["Deployment"]["spec"]["template"]["spec"]["containers"][0]["image"] = image
    if config:
        load_config(config)  # Better refused here than by a pod that restarts for ever.
        by_kind["ConfigMap"]["data"]["config.yaml"] = config.read_text()
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")


def _read(path: Path) -> Iterator[dict[str, Any]]:
    """A file's objects, or those of a kustomization's resources, in their order."""
    import yaml

    if path.is_dir():
        for resource in yaml.safe_load((path / "kustomization.yaml").read_bytes())["resources"]:
            yield from _read(path / resource)
    else:
        yield from filter(None, yaml.safe_load_all(path.read_bytes()))
