"""Alibaba's cluster-trace-gpu-v2023. A pod that asks for a share of a GPU takes a whole one."""

import csv
from typing import NamedTuple

from tests import builders as make

NODES, PODS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"


class Shape(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int


def read(folder):
    """The nodes, and the shapes of the pods in the order of their arrival."""
    nodes = []
    for row in rows(folder / NODES):
        room = _amounts(_shape(row, "gpu"))
        nodes.append(make.node(row["sn"], room=room, labels={"model": row["model"]}))
    return nodes, [_shape(row, "num_gpu") for row in rows(folder / PODS)]


def pods(shapes):
    return [make.pod(f"pod-{n:05}", requests=_amounts(shape)) for n, shape in enumerate(shapes)]


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _shape(row, gpu_column):
    return Shape(int(row["cpu_milli"]), int(row["memory_mib"]), int(row[gpu_column]))


def _amounts(shape):
    amounts = {"cpu": f"{shape.cpu_milli}m", "memory": f"{shape.memory_mib}Mi"}
    return amounts | ({make.GPU: shape.gpus} if shape.gpus else {})
