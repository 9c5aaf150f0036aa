import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from berth.api.meta import timestamp
from berth.snapshots import Fork, load
from e2e.differential.generator import NAMESPACES, Generator
from tests import builders as make
from tests import supplies
from tests.planning.asking import refusal
from tests.scene import Scene

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO = make.small_nodes(2)


def placed(report):
    return {each["name"]: each["placed"] for each in report["workloads"]}


@pytest.mark.parametrize("seed", range(25))
def test_the_count_is_what_the_cycle_binds(ask, seed):
    draw = Generator(seed)
    classes = [make.runtime_class("heavy", {}), make.priority_class("polite", 0)]
    spaces = [make.namespace(name, labels) for name, labels in NAMESPACES.items()]
    scene = Scene(*classes, *spaces, *draw.nodes(), *(draw.bound_pod(f"b{n}")[0] for n in range(6)))
    pod = draw.pod("copy")
    pod["metadata"].pop("ownerReferences", None)
    pod["spec"].pop("resources", None)
    for rules in pod["spec"]["affinity"].values():  # Only the API server acts on these.
        for term in (*rules.get(make.REQUIRED, ()), *rules.get(make.PREFERRED, ())):
            if isinstance(term, dict):
                for key in ("matchLabelKeys", "mismatchLabelKeys"):
                    term.get("podAffinityTerm", term).pop(key, None)
    result = ask.about(scene).capacity(pod, "--max-limit=120")
    if "is empty or malformed" in result.stderr:  # The generator makes such terms on purpose.
        del pod["spec"]["affinity"]["nodeAffinity"]
    count = ask.count(pod, "--max-limit=120")
    for n in range(min(count + 2, 120)):  # Ties are broken by UID, so these get the same.
        identity = {"name": f"copy-{n}", "uid": f"imagined-1/{n}"}
        scene.add(pod | {"metadata": pod["metadata"] | identity})
    assert len(scene.settle().bound("copy")) == count


def test_filling_in_bulk_equals_placing_one_by_one(ask):
    nodes = [make.node(f"n{n}", 3 + n, f"{20 - 2 * n}Gi", room={"pods": 7}) for n in range(6)]
    pod = make.pod("p", "700m", "2Gi")
    bulk = ask.about(*nodes).report(pod)["status"]
    singly = ask.report([make.deployment("d", 99, "700m", memory="2Gi")])["workloads"][0]
    (where,) = bulk["pods"]
    assert {e["nodeName"]: e["replicas"] for e in where["replicasOnNodes"]} == singly["nodes"]
    assert bulk["failReason"]["failMessage"] == singly["obstacle"]["message"]


def test_the_forms_are_those_of_cluster_capacity(ask):
    pod = make.pod("p", 3, "1Gi", nodeName="elsewhere", nodeSelector={make.HOST: "n0"})
    why = (
        "0/2 nodes are available: 1 Insufficient cpu, "
        "1 node(s) didn't match Pod's node affinity/selector."
    )
    assert ask.about(*TWO).capacity(pod).stdout == "1\n"
    assert ask.capacity(pod, "--verbose").stdout == (
        f"p pod requirements:\n\t- CPU: 3\n\t- Memory: 1Gi\n\t- NodeSelector: {make.HOST}=n0\n\n"
        "The cluster can schedule 1 instance(s) of the pod p.\n\n"
        f"Termination reason: Unschedulable: {why}\n\n"
        "Pod distribution among nodes:\np\n\t- n0: 1 instance(s)\n"
    )
    report = ask.report(pod)
    assert report == yaml.safe_load(ask.capacity(pod, "-o", "yaml").stdout)
    assert report["spec"]["templates"] == [pod]
    assert {"reason": "Insufficient cpu", "count": 1} in report["status"]["pods"][0]["failSummary"]
    assert ask.report(make.pod("p", 1), "--max-limit=3")["status"]["failReason"] == {
        "failType": "LimitReached",
        "failMessage": "Maximum number of pods simulated: 3",
    }


def test_reservations_are_closed_to_strangers_open_to_owners_and_gone_once_expired(ask):
    scene = Scene(*TWO, make.reservation("r", 3, ttl="1h")).settle()
    assert ask.about(scene).count(make.pod("p", 1)) == 5
    assert ask.count(make.pod("p", 3, labels={"app": "web"})) == 2
    scene.now += 3700
    assert ask.about(scene).count(make.pod("p", 1)) == 8


@pytest.mark.parametrize(
    ("setting", "pod", "count", "reason"),
    [
        (make.namespace("x"), {"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 4, "cpu"),
        (make.limit_range(defaultRequest={"cpu": "4"}), {}, 2, "Insufficient cpu"),
        (make.limit_range(min={"cpu": "2"}), {"cpu": 1}, 0, "no less than 2"),
        (make.limit_range(default={"cpu": "1"}), {"cpu": 2}, 0, "above its limit"),
        (make.runtime_class("vm", {"cpu": "1"}), {"cpu": 1, "runtimeClassName": "vm"}, 4, "cpu"),
        (make.namespace("x"), {"priorityClassName": "high"}, 0, 'no PriorityClass "high"'),
        (make.quota({"cpu": "5"}, {"cpu": "2"}), {"cpu": 1}, 3, "exceeded quota q"),
        (make.quota({"memory": "1Gi"}), {"cpu": 1}, 0, "must specify memory"),
    ],
)
def test_admission_has_its_say(ask, setting, pod, count, reason):
    status = ask.about(*TWO, setting).report(make.pod("p", **pod))["status"]
    assert status["replicas"] == count
    assert reason in status["failReason"]["failMessage"]


def test_booked_room_serves_those_that_end_in_time_and_its_owners_from_its_start(ask):
    scene = Scene(*TWO)
    ahead = {"startsAt": timestamp(scene.now + 7200), "ttl": "1h"}
    ask.about(scene.add(make.reservation("r", 3, **ahead)).settle())
    stranger, owner = make.pod("p", 1), make.pod("p", 3, labels={"app": "web"})
    assert (ask.count(stranger), ask.count(make.pod("p", 1, activeDeadlineSeconds=60))) == (5, 8)
    assert (ask.count(owner), ask.count(owner, "--at=+150m")) == (1, 2)
    assert ask.count(stranger, f"--at={timestamp(scene.now + 4 * 3600)}") == 8
    for wrong in ("2001-01-01T00:00:00Z", "2999-01-01", "soon"):
        assert ask.capacity(stranger, f"--at={wrong}").exit_code == 2
    job = make.job("j", 8, 1)
    assert not ask.report([job])["fits"]
    job["spec"]["activeDeadlineSeconds"] = 600
    assert ask.report([job])["fits"]
    later = ahead | {"startsAt": timestamp(scene.now + 4 * 3600)}
    assert not ask.report([make.reservation("clash", 4, replicas=2, **ahead)])["fits"]
    assert ask.report([make.reservation("after", 4, replicas=2, **later)])["fits"]


def test_a_booking_that_would_find_no_room_is_remarked_on(ask):
    scene = Scene(*TWO)
    booking = make.reservation("r", 5, startsAt=timestamp(scene.now + 7200), leadTime="1h")
    result = ask.about(scene.add(booking).settle()).capacity(make.pod("p", 1), "--at=+90m")
    assert (result.stdout, "default/r is due by then" in result.stderr) == ("8\n", True)


def test_borrowers_count_lent_room_and_owners_take_it_back(ask):
    scene = Scene(*TWO, make.reservation("r", 3, lend=True)).settle()
    borrow = {"labels": {"berth.dev/borrow": "true"}}
    assert ask.about(scene).count(make.pod("p", 1)) == 5
    assert ask.report(make.gang("g", 8, 1, **borrow))["fits"]
    count = ask.count(make.pod("p", 1, **borrow))
    scene.add(*(make.pod(f"b{n}", 1, **borrow) for n in range(10))).settle()
    assert len(scene.bound("b")) == count == 8
    status = ask.about(scene).report(make.pod("p", 3, labels={"app": "web"}))["status"]
    assert (status["replicas"], len(status["evictions"])) == (1, 3)


def test_each_copy_gets_its_own_devices_and_new_nodes_have_some(ask):
    ask.about(*TWO, supplies.device_class(), supplies.resource_slice("n0", 3))
    both = [supplies.claim_template("t"), make.pod("p", resourceClaims=supplies.claiming_from("t"))]
    assert ask.count(both) == 3
    assert ask.count(both, "--add-nodes=2", "--like=n0") == 9


def test_a_stateful_set_needs_a_volume_for_each_pod_that_has_none(ask):
    database = make.deployment("db", 4, 1) | {"kind": "StatefulSet"}
    database["spec"]["volumeClaimTemplates"] = [supplies.volume_claim("data")]
    local = supplies.storage_class(provisioner="kubernetes.io/no-provisioner")
    ask.about(*TWO, local, supplies.volume("a", on="n0"), *supplies.bound_claim("data-db-0"))
    assert placed(ask.report([database])) == {"db": 2}


@pytest.mark.parametrize(
    ("entry", "limit"), [("requests.storage", "2Gi"), ("persistentvolumeclaims", "2")]
)
def test_a_quota_on_a_storage_class_limits_only_claims_of_that_class(ask, entry, limit):
    database = make.deployment("db", 4, 1) | {"kind": "StatefulSet"}
    quota = make.quota({f"late.storageclass.storage.k8s.io/{entry}": limit})
    ask.about(*TWO, supplies.storage_class(), supplies.storage_class("other"), quota)
    for kind, count in (("late", 2), ("other", 4)):
        database["spec"]["volumeClaimTemplates"] = [supplies.volume_claim("data", kind=kind)]
        assert placed(ask.report([database])) == {"db": count}


def test_pods_on_excluded_nodes_still_count_for_affinity(ask):
    nodes = [make.node(name, 4, zone=name[0]) for name in ("a1", "a2", "b1")]
    ask.about(*nodes, make.pod("db", labels={"app": "db"}, nodeName="a1"))
    pod = make.pod("p", 1, affinity=make.together(make.ZONE, app="db"))
    assert ask.count(pod, "--exclude-nodes=a1,b1") == 4
    assert "there is no node a3" in refusal(ask.capacity(pod, "--exclude-nodes=a3"))


def test_several_documents_fit_together_or_exit_with_3(ask):
    everything = [
        make.deployment("web", 2, 2),
        make.reservation("launch", 2, replicas=2),
        make.job("batch", 1, 4),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}},
    ]
    piped = yaml.safe_dump_all(everything)
    assert ask.about(*make.small_nodes(3)).run("capacity", "-f", "-", stdin=piped).exit_code == 0
    result = ask.capacity([*everything, *make.gang("train", 2, 3)])
    assert result.exit_code == 3
    assert result.stdout.startswith("It does not fit: cpu runs out first.")
    assert "PodGroup default/train: 0 of 2 pods" in result.stdout


def test_one_workload_may_need_a_later_one_beside_it(ask):
    cache = make.deployment("cache", 2, 1, affinity=make.together(make.HOST, app="web"))
    assert ask.about(*TWO).report([cache, make.deployment("web", 1, 1)])["fits"]


def test_workloads_share_a_quota(ask):
    ask.about(*TWO, make.quota({"pods": "3"}))
    report = ask.report([make.deployment("a", 2, 1), make.deployment("b", 2, 1)])
    assert (placed(report), report["runsOutFirst"]) == ({"a": 2, "b": 1}, "ResourceQuota")


@pytest.mark.parametrize("stored", [[], [make.quota({"pods": "1"}, {"pods": "1"})]])
def test_a_quota_in_the_file_applies_and_counts_the_pods_that_run(ask, stored):
    ask.about(*TWO, make.pod("old", 1, nodeName="n0"), *stored)
    written = make.quota({"requests.cpu": "4"}) | {"status": None}
    assert placed(ask.report([written, make.deployment("a", 5, 1)])) == {"a": 3}


def test_a_count_that_rests_on_a_misspelt_name_is_remarked_on(ask):
    ask.about(*TWO, make.namespace("default"))
    assert not ask.capacity(make.pod("p", 1)).stderr
    assert "no namespace shpo" in ask.capacity(make.pod("p", 1), "-n", "shpo").stderr
    assert not ask.capacity([make.namespace("new"), make.pod("p", 1)], "-n", "new").stderr
    refused = ask.capacity(make.pod("p", 1, priorityClassName="hihg"))
    assert (refused.stdout, 'no PriorityClass "hihg"' in refused.stderr) == ("0\n", True)


def test_preemption_names_its_victims(ask):
    low = [make.pod("low", 4, nodeName="n0"), make.pod("peer", 4, nodeName="n1", priority=9)]
    ask.about(*TWO, *low, make.priority_class("high", 9))
    high = {"priorityClassName": "high"}
    assert ask.count(make.pod("p", 2, **high)) == 0
    status = ask.report(make.pod("p", 2, **high), "--preempt")["status"]
    assert (status["replicas"], [each["name"] for each in status["evictions"]]) == (2, ["low"])
    for unit in (make.gang("g", 2, 2, **high), [make.reservation("r", 2, replicas=2, slot=high)]):
        result = ask.capacity(unit, "--preempt")
        assert (result.exit_code, "default/low on n0" in result.stdout) == (0, True)
    too_many = ask.report(make.gang("g", 3, 2, **high), "--preempt")
    assert (too_many["fits"], too_many["workloads"][0]["evictions"]) == (False, [])


def test_the_fewest_nodes_allow_for_daemon_sets(ask):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent"}
    ask.about(make.node("n0", 4), make.pod("agent", 1, nodeName="n0", owner=owner))
    assert ask.report(make.gang("g", 19, 1), "--like=n0")["addedNodes"] == 6
    assert ask.report(make.pod("p", 1), "--like=n0", "--max-limit=7")["status"]["addedNodes"] == 2
    assert ask.capacity([make.job("j", 2, 4)], "--like=n0").exit_code == 3


def test_taking_nodes_away_moves_their_pods_and_slots_if_it_can(ask):
    scene = Scene(make.node("old", 8, labels={"pool": "old"}), make.reservation("r", 2)).settle()
    scene.add(make.pod("a", 3, nodeName="old"), make.pod("b", 2, nodeName="old"), make.node("n", 5))
    flags = ("capacity", "--without-nodes=pool in (old, older)", "-o", "json")
    result = ask.about(scene).run(*flags)
    moves = {each["name"]: each["toNode"] for each in json.loads(result.stdout)["displaced"]}
    assert (result.exit_code, moves) == (3, {"r": "n", "a": "n", "b": None})
    assert json.loads(ask.run(*flags, "--like=old").stdout)["addedNodes"] == 1


def test_a_displaced_pod_follows_a_smaller_one_that_it_needs_beside_it(ask):
    web = make.pod("web", 2, nodeName="n0", affinity=make.together(make.HOST, app="cache"))
    ask.about(*TWO, web, make.pod("cache", 1, nodeName="n0", labels={"app": "cache"}))
    result = ask.run("capacity", "--without-nodes=n0")
    assert (result.exit_code, result.stdout.count("moves to n1")) == (0, 2)


def test_a_kube_scheduler_config_is_followed_as_far_as_it_can_be(ask):
    packed = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    plugins = {
        "multiPoint": {"disabled": [{"name": "TaintToleration"}], "enabled": [{"name": "Mine"}]}
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": plugins, "pluginConfig": [packed]}],
    }
    ask.about(*(make.node(name, 4, taints=[make.taint("x")]) for name in "ab"))
    flag = f"--default-config={ask.file(config, 'config')}"
    result = ask.capacity(make.pod("p", 1, "16Gi"), flag, "--max-limit=3", "--verbose")
    assert result.stdout.endswith(": 3 instance(s)\n")
    assert result.stderr == "berth: --default-config: cannot honour the plugin Mine\n"


def test_genpod_makes_the_largest_pod_that_is_admitted(ask):
    space = make.namespace("default")
    space["metadata"]["annotations"] = {"openshift.io/node-selector": f"{make.HOST}=n"}
    limits = make.limit_range(max={"cpu": "2", make.GPU: "1"})
    quota = make.quota({"memory": "8Gi"}, {"memory": "3Gi"})
    pod = yaml.safe_load(
        ask.about(make.node("n", room={make.GPU: 4}), space, limits, quota).run("genpod").stdout
    )
    size = {"cpu": "2", "memory": "5Gi", make.GPU: "1"}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": size, "limits": size}
    assert (pod["spec"]["nodeSelector"], ask.count(pod)) == ({make.HOST: "n"}, 1)


def test_a_fork_keeps_what_is_placed_and_its_snapshot_does_not(ask):
    snapshot, pod = load(ask.about(*TWO, make.quota({"pods": "7"})).cluster), make.pod("p", 1)
    fork = Fork(snapshot)
    with fork.trial():
        assert fork.place([make.reservation("r", 4), make.deployment("d", 1, 1)]).fits
        assert fork.capacity(pod).placed == 3
    assert fork.place([make.deployment("d", 2, 1)]).fits
    assert (fork.capacity(pod).placed, Fork(snapshot).capacity(pod).placed) == (5, 7)


def test_the_python_example_runs(ask):
    ask.about(make.node("n", zone="a", room={make.GPU: 8}))
    files = [EXAMPLES / "capacity/plan.py", ask.cluster, EXAMPLES / "gang/training.yaml"]
    said = subprocess.run([sys.executable, *files, "n"], capture_output=True, text=True, check=True)
    assert "n-new-1" in said.stdout
