import json
import subprocess
import sys

import pytest
import yaml

from berth.snapshots import load
from tests import builders as make
from tests import supplies
from tests.planning.asking import refusal
from tests.scene import Scene

POD = make.pod("p", 1)
TEXT = yaml.safe_dump(POD)
CLAIM = supplies.volume_claim("c", storageClasName="local")
DATABASE = make.deployment("db", 1) | {"kind": "StatefulSet"}
DATABASE["spec"]["volumeClaimTemplates"] = [CLAIM]
SCRATCH = {"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM["spec"]}}}
GPUS = supplies.device_claim("c", supplies.ask(cuont=2))
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"# A pod.\n---\n---\n{TEXT}status:\n---\n# The end.\n".encode(),
        json.dumps(POD).encode("utf-8-sig"),
        {"apiVersion": "v1", "kind": "List", "items": [POD]},
        {"apiVersion": "v1", "kind": "PodList", "items": [POD]},
    ],
)
def test_files_as_people_save_them(ask, content):
    assert ask.about(make.node("n", 4)).count(content) == 4


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (TEXT.replace("requests", "request"), "Pod p: spec.containers.resources.request: it has"),
        (TEXT.replace("labels", "lables"), "did you mean labels?"),
        (TEXT.replace("cpu: '1'", "cpu: 1 core"), "'1 core' is not a quantity"),
        (TEXT.replace("kind: Pod", "kind: Pdo"), "v1 Pdo cannot be placed"),
        (TEXT + TEXT, "apiVersion is given twice"),
        (yaml.safe_dump(make.deployment("d", 2)).replace("replicas", "replica"), "spec.replica:"),
        (yaml.safe_dump(make.deployment("d", 10**9)), "more than 150,000 pods"),
        (yaml.safe_dump(make.reservation("r", 1, replica=2)), "replica: there is no such field"),
        (yaml.safe_dump(make.pod_group("g", 2)), "give its pods too"),
        (yaml.safe_dump(make.namespace("x")), "nothing to place in Namespace"),
        (yaml.safe_dump_all([POD, make.limit_range(max={"cpu": "x"})]), "LimitRange limits: 'x'"),
        (yaml.safe_dump_all([POD, CLAIM]), "did you mean storageClassName?"),
        (yaml.safe_dump(DATABASE), "volumeClaimTemplates.spec.storageClasName:"),
        (yaml.safe_dump(make.pod("p", volumes=[SCRATCH])), "did you mean storageClassName?"),
        (yaml.safe_dump(DATABASE).replace("matchLabels", "matchLabel"), "selector.matchLabel:"),
        (yaml.safe_dump_all([POD, make.quota({}, hrad={})]), "hrad"),
        (yaml.safe_dump_all([POD, make.limit_range(defaults={})]), "defaults"),
        (yaml.safe_dump_all([POD, supplies.storage_class(allowedTopology=[])]), "Topologies?"),
        (yaml.safe_dump_all([POD, make.priority_class("c", 1) | {"vaule": 9}]), "mean value?"),
        (yaml.safe_dump_all([POD, GPUS]), "spec.devices.requests.exactly.cuont: it has no such"),
        (yaml.safe_dump(make.pod("p", -1)), "the amount of cpu is negative"),
        ("", "nothing to place in an empty file"),
        ("hello", "not a Kubernetes object"),
        ("a: [", "line 2: not valid YAML"),
        pytest.param("[" * 300 + "]" * 300, "nested more than 100 levels", id="deep"),
        ("&a [*a]", "nested more than 100 levels"),
        (BOMB, "aliases stand for more than"),
        pytest.param("#" * (2**24 + 1), "larger than 16 MiB", id="large"),
    ],
)
def test_a_mistake_gets_one_line(ask, content, line):
    assert line in refusal(ask.about(make.node("n")).capacity(content.encode()))


def test_a_snapshot_keeps_what_scheduling_reads_and_no_more(ask):
    secret = make.container(cpu=1, command=["hush"], env=[{"name": "A", "value": "hush"}])
    notes = {"note": "hush", "berth.dev/reserve-on-delete": "5m", "karpenter.sh/do-not-evict": "x"}
    reservation = make.reservation("r", slot={"containers": [secret]})
    reservation["spec"]["template"]["metadata"]["annotations"] = notes
    scene = Scene(
        make.node("n", 8),
        make.pod("p", containers=[secret], annotations=notes),
        make.job("j", 1, containers=[secret]),
        reservation,
        *supplies.bound_claim("data"),
        supplies.device_class(),
        supplies.resource_slice("n", [supplies.device("d", "1Gi", model="x")]),
        *supplies.device_pod("user"),
    ).settle()
    probe = make.pod("q", 1, volumes=supplies.mounting("data"))
    before = ask.about(scene).run("status").stdout, ask.count(probe)
    saved = ask.run("snapshot", "-o", "yaml").stdout
    assert "hush" not in saved
    assert all(key in saved for key in notes.keys() - {"note"})
    ask.cluster.write_text(saved)
    assert (ask.run("status").stdout, ask.count(probe)) == before
    assert before[1] == 6
    assert ask.run("snapshot", "-o", "yaml").stdout == saved


def test_a_snapshot_leaves_out_what_device_drivers_are_told(ask):
    config = [{"opaque": {"driver": supplies.GPU_DRIVER, "parameters": {"token": "hush"}}}]
    ask.about(
        make.node("n"),
        supplies.resource_slice("n", 3),
        supplies.device_class(config=config),
        supplies.claim_template("t", supplies.ask(), config=config),
        supplies.device_claim("c", supplies.ask(), config=config),
        make.pod("p", resourceClaims=supplies.claiming("c")),
    )
    ask.cluster.write_text(saved := ask.run("snapshot").stdout)
    assert "hush" not in saved
    assert ask.count(make.pod("q", resourceClaims=supplies.claiming_from("t"))) == 2


def test_a_file_that_is_no_cluster_is_refused(ask):
    ask.cluster.write_text(TEXT)
    assert "holds no Nodes" in refusal(ask.run("status"))
    ask.cluster.write_text(json.dumps([make.node("a"), make.node("b") | {"kind": "Nod"}]))
    assert "passed over: v1 Nod" in ask.run("status").stderr
    ask.cluster.write_text(json.dumps(make.node("n", "many")))
    assert "Node n: 'many' is not a quantity" in refusal(ask.run("status"))
    ask.cluster.write_text("{apiVersion: berth.dev/v1alpha1, kind: Snapshot, formatVersion: 2}")
    assert "formatVersion is 2" in refusal(ask.run("status"))


def test_the_installed_config_is_the_default(ask):
    metadata = {"name": "berth", "namespace": "berth-system"}
    data = {"config.yaml": "nodeSelector: pool=a"}
    installed = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    nodes = [make.node(pool, 4, labels={"pool": pool}) for pool in "ab"]
    ask.cluster.write_text(yaml.safe_dump_all([*nodes, installed]))
    assert load(ask.cluster).config.node_selector == "pool=a"
    assert (ask.count(POD), ask.count(POD, "--config", ask.file({}, "config"))) == (4, 8)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "berth", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "yaml", "aiohttp", "kopf", "rich.console"}
