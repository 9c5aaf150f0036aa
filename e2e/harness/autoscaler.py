"""Stands in for a node autoscaler. It reads only what cluster-autoscaler and Karpenter read."""

import itertools
from collections import Counter

from e2e.auditor.reading import amounts, condition, labels, requests
from tests.builders import node

_DO_NOT_DISRUPT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


class Autoscaler:
    def __init__(self, api, pools, cutoff=-10):
        """`pools` are sample nodes. Pods with a priority below `cutoff` buy nothing."""
        self._api, self._pools, self._cutoff = api, pools, cutoff
        self._numbers = itertools.count()
        self.added = []

    def scale_up(self):
        """Add one node, if a waiting pod needs one. Real nodes arrive one by one too."""
        free = self._free_room()
        for pod in filter(self._is_worth_a_node, self._pods()):
            spare = next((room for sample, room in free if _fits(pod, sample, room)), None)
            if spare is not None:
                spare.subtract(requests(pod))
                continue
            for pool in self._pools:
                if _fits(pod, pool, amounts(pool["status"]["allocatable"])):
                    name = f"{pool['metadata']['name']}-{next(self._numbers)}"
                    fresh = node(name, labels=labels(pool) | {"kubernetes.io/hostname": name})
                    self._api.create(pool | {"metadata": fresh["metadata"]})
                    self.added.append(name)
                    return name
        return None

    def scale_down(self):
        """Remove every node of its own that has nothing on it that must not be disrupted."""
        pinned = {
            pod["spec"].get("nodeName")
            for pod in self._pods()
            if _DO_NOT_DISRUPT.items() <= pod["metadata"].get("annotations", {}).items()
        }
        removed = [name for name in self.added if name not in pinned]
        for name in removed:
            self._api.call("DELETE", f"/api/v1/nodes/{name}")
            self.added.remove(name)
        return removed

    def _pods(self):
        return self._api.items("/api/v1/pods")

    def _is_worth_a_node(self, pod):
        return (
            "nodeName" not in pod["spec"]
            and condition(pod, "PodScheduled").get("reason") == "Unschedulable"
            and not pod["status"].get("nominatedNodeName")
            and pod["spec"]["priority"] >= self._cutoff
        )

    def _free_room(self):
        used = {}
        for pod in self._pods():
            used.setdefault(pod["spec"].get("nodeName"), Counter()).update(requests(pod))
        return [
            (
                each,
                amounts(each["status"]["allocatable"])
                - used.get(each["metadata"]["name"], Counter()),
            )
            for each in self._api.items("/api/v1/nodes")
        ]


def _fits(pod, sample, room):
    tolerated = {each.get("key") for each in pod["spec"].get("tolerations", ())}
    return (
        pod["spec"].get("nodeSelector", {}).items() <= labels(sample).items()
        and all(taint["key"] in tolerated for taint in sample["spec"].get("taints", ()))
        and requests(pod) <= room
    )
