"""Accelerators are packed by default."""

from collections import Counter

import pytest

from tests import builders as make
from tests import supplies as give
from tests.builders import GPU
from tests.scene import Scene


def gpu_node(name, gpus, cpu=64, **rest):
    return make.node(name, cpu, room={GPU: gpus}, **rest)


def gpu_pods(count, cpu=1, **rest):
    return [make.pod(f"g{n}", cpu, requests={GPU: 1}, **rest) for n in range(count)]


def test_large_nodes_are_kept_whole():
    scene = Scene(gpu_node("a", 8), gpu_node("b", 8), gpu_node("small", 2), *gpu_pods(10))
    assert sorted(Counter(scene.settle().bound().values()).values()) == [2, 8]


def test_the_largest_node_is_kept_for_a_pod_that_fits_no_other():
    scene = Scene(gpu_node("rich", 8, cpu=128), gpu_node("a", 8), gpu_node("b", 8))
    scene.add(make.pod("whole", 32, requests={GPU: 8}), *gpu_pods(8, 4)).settle()
    assert scene.add(make.pod("giant", 120, requests={GPU: 8})).settle().node_of("giant") == "rich"


def test_devices_are_packed_too():
    slices = [give.resource_slice(f"n{n}", 4) for n in range(3)]
    pods = [each for n in range(4) for each in give.device_pod(f"p{n}", cpu="100m")]
    scene = Scene(*make.small_nodes(3), give.device_class(), *slices, *pods).settle()
    assert len(set(scene.bound().values())) == 1


def test_gpus_are_not_stranded_by_using_up_the_cpu():
    scene = Scene(gpu_node("lean", 8, cpu=32), gpu_node("rich", 8, cpu=128))
    scene.add(*gpu_pods(2, 4, nodeName="lean"), make.pod("hungry", 24, requests={GPU: 1}))
    assert scene.settle().node_of("hungry") == "rich"


def test_other_pods_spread_and_keep_off_gpu_nodes_while_there_is_room_elsewhere():
    scene = Scene(gpu_node("gpu", 8), *make.small_nodes(2))
    scene.add(*(make.pod(f"c{n}", 2) for n in range(5))).settle()
    assert {scene.node_of("c0"), scene.node_of("c1")} == {"n0", "n1"}
    assert [name for name, node in scene.bound().items() if node == "gpu"] == ["c4"]


def test_a_pods_own_preference_comes_first():
    term = give.reaching(make.HOST, "gpu")["nodeSelectorTerms"][0]
    wish = {"nodeAffinity": {make.PREFERRED: [{"weight": 1, "preference": term}]}}
    scene = Scene(gpu_node("gpu", 8), *make.small_nodes(2), make.pod("p", 1, affinity=wish))
    assert scene.settle().node_of("p") == "gpu"


@pytest.mark.parametrize(
    "plugins",
    [
        {"Packing": {"enabled": False}},
        {"NodeResourcesFit": {"args": {"scoringStrategy": {"type": "LeastAllocated"}}}},
    ],
)
def test_the_config_can_choose_plain_scoring(plugins):
    scene = Scene(gpu_node("a", 8), gpu_node("b", 8), *gpu_pods(2, 8), plugins=plugins)
    assert set(scene.settle().bound().values()) == {"a", "b"}
