"""Gives each YAML block in the docs to whatever would read it."""

import json
import re
from pathlib import Path

import yaml

from berth.api.config import Config
from tests.builders import pod, reservation

PAGES = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))


def test_every_yaml_block_is_accepted(cluster):
    texts = (page.read_text() for page in PAGES)
    blocks = [each for text in texts for each in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]
    assert blocks
    for written in map(yaml.safe_load, blocks):
        if "profiles" in written:
            Config.model_validate(written)
            continue
        whole = written if "kind" in written else completed(written)
        whole["metadata"].pop("namespace", None)
        cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(whole))


def completed(excerpt):
    """One that has a spec is of a Reservation, and any other of a pod."""
    whole = reservation("r", 1) if "spec" in excerpt else pod("p", 1)
    return whole | {part: whole[part] | fields for part, fields in excerpt.items()}
